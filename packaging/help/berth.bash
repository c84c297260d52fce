# Completion for berth in bash. It asks berth for its commands and options, so it suits any version.

_berth() {
  local kind program=${1/#\~\//$HOME/}
  COMPREPLY=()
  {
    read -r kind
    mapfile -t COMPREPLY < <(cut -f 1)
  } < <("$program" --help=complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
  if [[ $kind == command* ]] && declare -F _command_offset >/dev/null; then
    _command_offset $((COMP_CWORD + 1 - ${kind#command }))
  elif [[ $kind == "command 1" && $2 != */* ]]; then
    mapfile -t COMPREPLY < <(compgen -c -- "$2")
  elif [[ $kind == files || $kind == command* ]]; then
    compopt -o default
  fi
}

complete -F _berth berth
