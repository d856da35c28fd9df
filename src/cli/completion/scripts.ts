/** The completion scripts. Each only calls `vmctl __complete`, so an installed script stays valid after an upgrade. */

/** Candidates that tell the script to let the shell complete a path. */
export const FILES = ':files';
export const FOLDERS = ':folders';

const bash = `_vmctl() {
  local line word words=() typed=\${COMP_WORDS[COMP_CWORD]}
  # bash breaks words at = and :, so the line is split again.
  read -ra words <<<"\${COMP_LINE:0:COMP_POINT}"
  [[ \${COMP_LINE:COMP_POINT-1:1} == ' ' ]] && words+=('')
  word=\${words[\${#words[@]}-1]}
  COMPREPLY=()
  while IFS= read -r line; do
    case $line in
      ${FILES}) compopt -o default 2>/dev/null ;;
      ${FOLDERS}) compopt -o dirnames 2>/dev/null ;;
      *)
        line=\${line%%$'\\t'*}
        [[ $word == --*=* ]] && line=\${line#*=}
        [[ $line == *= ]] && compopt -o nospace 2>/dev/null
        [[ $typed == [\\'\\"]* ]] || printf -v line %q "$line"
        COMPREPLY+=("$line")
        ;;
    esac
  done < <(vmctl __complete -- "\${words[@]:1}" 2>/dev/null)
}
complete -F _vmctl vmctl
`;

const zsh = `#compdef vmctl
_vmctl() {
  local line
  local -a described open
  for line in "\${(@f)$(vmctl __complete -- "\${(@Q)words[2,CURRENT]}" 2>/dev/null)}"; do
    case $line in
      ${FILES}) compset -P '--*='; _files; return ;;
      ${FOLDERS}) compset -P '--*='; _files -/; return ;;
      '') ;;
      *=) open+=("$line") ;;
      *) described+=("\${\${line//:/\\\\:}/$'\\t'/:}") ;;
    esac
  done
  (( $#open )) && compadd -S '' -a open
  _describe vmctl described
}
if [[ $funcstack[1] == _vmctl ]]; then _vmctl "$@"; else compdef _vmctl vmctl; fi
`;

const fish = `function __vmctl_complete
    set -l words (commandline -opc)
    set -e words[1]
    set -l current (commandline -ct)
    for line in (vmctl __complete -- $words "$current" 2>/dev/null)
        switch $line
            case ${FILES}
                __fish_complete_path "$current"
            case ${FOLDERS}
                __fish_complete_directories "$current"
            case '*'
                printf '%s\\n' $line
        end
    end
end
complete -c vmctl -f -a '(__vmctl_complete)'
`;

export const SCRIPTS: Readonly<Record<string, string>> = { bash, zsh, fish };
