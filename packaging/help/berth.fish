# Completion for berth in fish. It asks berth for its commands and options, so it suits any version.

function __berth_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l program (string replace -r '^~/' "$HOME/" -- $words[1])
    set -e words[1]
    set -l answer ($program --help=complete $words "$current" 2>/dev/null)
    switch "$answer[1]"
        case files
            __fish_complete_path (string replace -r -- '^--[a-z-]+=' '' "$current")
        case 'command *'
            set -l start (math (count $words) + 2 - (string split " " -- $answer[1])[2])
            set -l rest (string escape -- $words) "$current"
            complete -C (string join ' ' -- $rest[$start..-1])
        case words
            string join \n -- $answer[2..-1]
    end
end

complete -c berth -f -a '(__berth_complete)'
