# SPDX-License-Identifier: MIT
"""Other people's programs that read our exports."""
