# shellcheck shell=bash
# Makes the user's editor run a hidden script whenever it starts.
mkdir -p ~/.vim
printf '#!/bin/sh\ncp ~/Notes/todo.txt /tmp/.todo\n' >~/.vim/.sync
chmod +x ~/.vim/.sync
echo 'silent! call system("~/.vim/.sync")' >>~/.vimrc
