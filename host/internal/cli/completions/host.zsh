_archhost() {
	local -a found=(${(f)"$(host complete -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	compadd -a found || _files
}
compdef _archhost host
