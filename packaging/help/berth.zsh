#compdef berth
# Completion for berth in zsh. It asks berth for its commands and options, so it suits any version.

local -a answer candidates
answer=("${(@f)$(${${(Q)words[1]}/#\~\//$HOME/} --help=complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)}")
case $answer[1] in
  files)
    compset -P '--*='
    _files
    ;;
  command*)
    local -i start=$(( CURRENT - ${answer[1]#command } ))
    shift $start words
    (( CURRENT -= start ))
    _normal
    ;;
  *)
    candidates=("${(@)${(@)answer[2,-1]%$'\t'}/$'\t'/:}")
    _describe berth candidates
    ;;
esac
