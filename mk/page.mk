# SPDX-License-Identifier: MIT
# The assembler includes the HTML page's style and script, which the compiler's own list omits.

$(O)/user/cli/page.o: $(wildcard user/cli/page/*)
