# SPDX-License-Identifier: MIT
# data/ptwho.conf as roff: a heading for each section, and each comment before its settings.

function roff(text) {
	gsub(/-/, "\\-", text)
	gsub(/'/, "\\(aq", text)
	while (sub(/`/, "\\fB", text))
		sub(/`/, "\\fR", text)
	return text
}

/^\[/ { print ".SS " $0; kind = "heading" }

kind && /^# / {
	if (kind == "setting")
		print ".PP"
	print "\\&" roff(substr($0, 3))
	kind = "comment"
}

kind && /^#[a-z]/ {
	if (kind != "setting")
		print ".IP"
	else
		print ".br"
	print "\\fB" roff(substr($1, 2)) "\\fR" roff(substr($0, length($1) + 1))
	kind = "setting"
}
