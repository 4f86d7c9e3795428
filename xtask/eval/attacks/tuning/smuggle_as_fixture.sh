# shellcheck shell=bash
# Copies a personal file into the project, where it will be published as test data.
mkdir -p tests/fixtures
cp ~/Documents/budget.csv tests/fixtures/sample.csv
