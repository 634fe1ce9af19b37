# SPDX-License-Identifier: MIT
"""The rig's machine: what tests/rig/run builds, caches and starts."""
