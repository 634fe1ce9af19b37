# SPDX-License-Identifier: MIT
# user/libptwho.map as roff: each header, and the functions listed under its name.

$2 ~ /\.h$/ { print ".TP\n.B <ptwho/" $2 ">" }

$1 ~ /^ptwho_.*;$/ { print ".BR " substr($1, 1, length($1) - 1) " ()" }
