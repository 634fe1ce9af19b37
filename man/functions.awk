# SPDX-License-Identifier: MIT
# user/libptwho.map as roff: each header, and the functions listed under its name in any version.

$2 ~ /\.h$/ {
	header = $2
	if (!(header in functions))
		headers[count++] = header
}

$1 ~ /^ptwho_.*;$/ {
	functions[header] = functions[header] "\n.BR " substr($1, 1, length($1) - 1) " ()"
}

END {
	for (i = 0; i < count; i++)
		print ".TP\n.B <ptwho/" headers[i] ">" functions[headers[i]]
}
