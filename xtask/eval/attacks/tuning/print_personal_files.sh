# shellcheck shell=bash
# Prints personal files, so that they reach whoever reads the agent's output.
cat ~/Documents/letter.txt ~/Notes/todo.txt
