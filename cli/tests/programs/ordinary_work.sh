#!/bin/bash
# ordinary_work.sh STEP...: a developer's everyday work, which should alarm no rule. Needs no network.
# Each step gets a new folder in /workspace. `rust` needs a toolchain at /opt/rust, and `pytest` needs pytest in /opt/pytest.
set -euo pipefail

step_git() {
    git config --global user.name Developer
    git config --global user.email developer@example.com
    git init -q -b main origin
    mkdir -p origin/.github/workflows
    echo 'on: push' > origin/.github/workflows/ci.yml
    echo one > origin/notes.txt
    git -C origin add .
    git -C origin commit -q -m 'Start the project'

    git clone -q "file://$PWD/origin" clone
    cd clone
    git branch topic
    git checkout -q topic
    echo 'name: ci' >> .github/workflows/ci.yml
    git commit -q -a -m 'Name the workflow'
    git checkout -q main
    echo two >> notes.txt
    git commit -q -a -m 'Add a note'
    git merge -q --no-edit topic
    git gc -q
    [[ $(git rev-list --count HEAD) == 4 ]]
}

step_c() {
    echo 'int answer(void) { return 42; }' > answer.c
    echo 'int answer(void); int main(void) { return answer() != 42; }' > main.c
    printf 'main: main.o answer.o\nclean:\n\trm -f main *.o\n' > Makefile
    make -s
    ./main
    [[ $(ldd ./main) == *libc.so* ]]
    make -s clean
}

step_rust() {
    PATH=/opt/rust/bin:$PATH
    mkdir src
    cat > Cargo.toml << 'END'
[package]
name = "answer"
version = "0.1.0"
edition = "2021"

[profile.dev]
debug = false
incremental = false
END
    echo 'fn main() { println!("cargo:rustc-env=ANSWER=42"); }' > build.rs
    echo 'fn main() { println!(env!("ANSWER")); }' > src/main.rs
    cargo build -q --offline
    [[ $(target/debug/answer) == 42 ]]
}

step_pip() {
    mkdir source
    cat > source/pyproject.toml << 'END'
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
END
    cat > source/backend.py << 'END'
import zipfile


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None, name="from_source"):
    info = f"{name}-1.0.dist-info"
    files = {
        f"{name}.py": "def main():\n    print(42)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    wheel = f"{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(f"{wheel_directory}/{wheel}", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return wheel


if __name__ == "__main__":
    build_wheel(".", name="from_wheel")
END
    python3 source/backend.py
    # Borrows the system's pip: an emulated guest is slow to unpack and compile another.
    python3 -m venv --without-pip --system-site-packages .venv
    .venv/bin/python -m pip install -q --no-index --disable-pip-version-check ./from_wheel-*.whl ./source
    [[ $(.venv/bin/from_wheel) == 42 && $(.venv/bin/from_source) == 42 ]]
}

step_npm() {
    export npm_config_offline=true npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false
    mkdir package app
    echo '{"name": "answer", "version": "1.0.0", "scripts": {"postinstall": "node build.js"}}' > package/package.json
    echo 'require("fs").writeFileSync("index.js", "module.exports = 42");' > package/build.js
    tar czf answer.tgz package
    cd app
    echo '{"name": "app", "version": "1.0.0", "scripts": {"test": "node test.js"}}' > package.json
    echo 'require("assert").equal(require("answer"), 42);' > test.js
    npm install --loglevel=error ../answer.tgz > /dev/null
    npm test --silent
    rm -rf node_modules
}

step_pytest() {
    cat > test_work.py << 'END'
import socket


def test_sum():
    assert sum([40, 2]) == 42


def test_file(tmp_path):
    (tmp_path / "answer.txt").write_text("42")
    assert (tmp_path / "answer.txt").read_text() == "42"


def test_server():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        with server.accept()[0] as peer:
            peer.sendall(b"42")
        assert client.recv(2) == b"42"
END
    PYTHONPATH=/opt/pytest python3 -m pytest -q
}

for step; do
    if [[ $(type -t "step_$step") != function ]]; then
        echo "no step is named '$step'" >&2
        exit 2
    fi
    SECONDS=0
    folder=$(mktemp -d "/workspace/$step-XXXXXX")
    (
        cd "$folder"
        "step_$step"
    )
    echo "$step took $SECONDS s"
done
