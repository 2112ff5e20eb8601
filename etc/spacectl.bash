# shellcheck shell=bash
# Completion for spacectl.  Commands and options are taken from its own help.

# Ask the daemon that the line names, as the client that it names.
_spacectl_ask() {
	"${COMP_WORDS[0]}" "${global[@]}" "$@" 2>/dev/null
}

# The ids and names that a command lists.
_spacectl_names() {
	_spacectl_ask --json "$1" |
	    sed -nE 's/^ {4}"(id|name)": "([[:alnum:]_.-]+)",?$/\2/p'
}

# _spacectl_values WORD: what may stand for that word of a synopsis.
_spacectl_values() {
	case $1 in
	COMMAND)
		_spacectl_ask help |
		    sed -nE 's/^  ([a-z][a-z-]*)(, ([a-z]+))? .*/\1 \3/p'
		;;
	SANDBOX* | S | BRANCH) _spacectl_names list ;;
	SNAPSHOT* | FROM | TO) _spacectl_names snapshots ;;
	V:/DIR) _spacectl_ask volume list -q ;;
	T) _spacectl_ask templates -q | sed 's/:.*//' ;;
	esac
}

# What the option takes, such as USER, according to $help.
_spacectl_takes() {
	awk -v option="$1" '{ sub(/^ +/, ""); sub(/  .*/, ""); sub(/,/, "") }
	    /^-/ && ($1 == option || $2 == option) && $NF !~ /^-/ {
		print $NF; exit }' <<<"$help"
}

_spacectl() {
	local current=${COMP_WORDS[COMP_CWORD]} global=() command=
	local help takes word found i given=0 verb synopsis=(COMMAND)

	help=$(_spacectl_ask help)
	for ((i = 1; i < COMP_CWORD; i++)); do
		word=${COMP_WORDS[i]}
		if [[ $word == -- ]]; then
			return
		elif [[ $takes ]]; then
			case $takes in
			SOCKET) global+=(--socket "$word") ;;
			C) global+=(--client "$word") ;;
			esac
			takes=
		elif [[ $word == -* ]]; then
			takes=$(_spacectl_takes "$word")
		elif [[ $command ]]; then
			given=$((given + 1))
			verb=${verb:-$word}
		else
			command=$word
			help=$(_spacectl_ask help "$command")$'\n'$help
			read -ra synopsis < <(sed -E '1!d; s/^usage: [^ ]+ [^ ]+//
			    s/\[(options|-)[^]]*\](\.\.\.)?//g; s/[][]//g' <<<"$help")
		fi
	done

	if [[ $takes ]]; then
		found=$(_spacectl_values "$takes")
	elif [[ $current == -* ]]; then
		found=$(sed -nE 's/^  (-., |    )(--[a-z-]+).*/\2/p' <<<"$help")
	elif [[ $command == volume ]]; then
		case $verb in
		'') found='create list rm' ;;
		rm) found=$(_spacectl_values V:/DIR) ;;
		esac
	elif [[ $command == templates ]]; then
		case $verb in
		'') found='prune rm tag' ;;
		rm | tag) found=$(_spacectl_values T) ;;
		esac
	elif [[ ${synopsis[0]} == *... ]]; then
		found=$(_spacectl_values "${synopsis[0]}")
	else
		found=$(_spacectl_values "${synopsis[given]}")
	fi
	mapfile -t COMPREPLY < <(compgen -W "$found" -- "$current")
}

complete -o default -F _spacectl spacectl
