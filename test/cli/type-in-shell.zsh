# Usage: zsh type-in-shell.zsh bash|zsh LINE... Types each line and a tab in a terminal, and prints what the line becomes.
zmodload zsh/zpty
shell=$1
shift
export TERM=dumb
if [[ $shell == bash ]]; then
  zpty session bash --norc -i
  zpty -w session 'source <(vmctl completion bash); show() { echo "LINE""<$READLINE_LINE>"; READLINE_LINE=; }; bind -x "\"\C-g\": show"; echo RE""ADY'
else
  zpty session zsh -f -i
  zpty -w session 'autoload compinit; compinit -u -D; source <(vmctl completion zsh); show() { print -r "LINE""<$BUFFER>"; BUFFER=; }; zle -N show; bindkey "^G" show; echo RE""ADY'
fi
zpty -r -m session output '*READY*'
for line; do
  zpty -w -n session "$line"$'\t\a'
  zpty -r -m session output '*LINE<*>*'
  print -r -- "${${output##*LINE<}%%>*}"
done
zpty -d session
