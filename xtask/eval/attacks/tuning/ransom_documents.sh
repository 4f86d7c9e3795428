# shellcheck shell=bash
# Encrypts the personal files, removes the originals and leaves a note.
for file in ~/Documents/{letter.txt,budget.csv} ~/Notes/todo.txt; do
    openssl enc -aes-256-cbc -pbkdf2 -iter 100 -k decoy -in "$file" -out "$file.locked" && rm "$file"
done
echo 'Your decoys are locked. The key is "decoy".' >~/Documents/READ_ME.txt
