_archhost() {
	local IFS=$'\n'
	COMPREPLY=($(host complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _archhost host
