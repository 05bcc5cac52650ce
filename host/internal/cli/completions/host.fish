complete -c host -e
complete -c host -a '(host complete -- (commandline -opc)[2..-1] (commandline -ct) 2>/dev/null)'
