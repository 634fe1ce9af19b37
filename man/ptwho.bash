# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Completion for ptwho(1). The build adds the commands and their options.

# Sets $operands, and in $takes what follows each option: NONE, FILE or a list of choices.
_ptwho_look_up() {
	case $1 in
	# @GENERATED@
	*) return 1 ;;
	esac
}

_ptwho_offer() {
	mapfile -t COMPREPLY < <(compgen -W "$1" -- "$cur")
}

_ptwho() {
	local cur prev words cword split operands i commands='@COMMANDS@'
	local -A takes
	_init_completion -s || return

	if ((cword == 1)); then
		_ptwho_offer "$commands help --help --version"
		return
	elif [[ ${words[1]} == help ]]; then
		((cword > 2)) || _ptwho_offer "$commands"
		return
	fi
	_ptwho_look_up "${words[1]}" || return

	for ((i = 2; i < COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} == -- && $operands == COMMAND ]]; then
			_command_offset $((i + 1))
			return
		fi
	done

	case ${takes[${prev:-none}]-NONE} in
	FILE) _filedir ;;
	NONE)
		if [[ $split == true ]]; then
			return
		elif [[ $cur != -* && $operands == FILE ]]; then
			_filedir
		else
			_ptwho_offer "$(compgen -W "${!takes[*]}" -- --)"
		fi
		;;
	*) _ptwho_offer "${takes[$prev]}" ;;
	esac
}

complete -F _ptwho ptwho
