#!/usr/bin/env bash
# Installs mrstream by each method in docs/install.md, outside the checkout, and runs an example with each.
# It needs maturin on the PATH. The builds are unoptimised and share the checkout's dependencies, for speed.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target} MRSTREAM_STATE_DIR=$temp_directory/state

# Runs the wordcount example with the binary installed in $temp_directory/$1.
check_installation() (
    mkdir "$temp_directory/$1/empty" && cd "$temp_directory/$1/empty"
    PATH=$temp_directory/$1/bin:$PATH
    [[ $(command -v mrstream) == "$temp_directory/$1/bin/mrstream" ]]
    job_command=$(mrstream example wordcount)
    bash -c "$job_command" | diff - "$checkout/testdata/wordcount/expected.txt"
    echo "installation from $1: the wordcount example passed"
)

cd "$checkout"
maturin build --quiet --out "$temp_directory/dist"
python3 -m venv "$temp_directory/wheel"
"$temp_directory/wheel/bin/pip" install --quiet --disable-pip-version-check --no-index "$temp_directory"/dist/*.whl
check_installation wheel
PATH=$temp_directory/wheel/bin:$PATH bash -c ". '$temp_directory/wheel/share/bash-completion/completions/mrstream' && complete -p mrstream" > /dev/null

cargo package --quiet --locked --no-verify --allow-dirty --target-dir "$temp_directory"
tar -xzf "$temp_directory"/package/mrstream-*.crate -C "$temp_directory/dist"
cargo install --quiet --locked --debug --root "$temp_directory/crate" --path "$temp_directory"/dist/mrstream-*/
check_installation crate

cargo install --quiet --locked --debug --root "$temp_directory/git" --git "file://$checkout" mrstream
check_installation git
