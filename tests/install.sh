#!/usr/bin/env bash
# Installs the command from a git URL and from the packages built here, and checks each outside the checkout.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
# Both installations reuse the checkout's compiled dependencies, and leave its binaries unchanged.
export CARGO_BUILD_BUILD_DIR="$repository/target" CARGO_TARGET_DIR="$work_directory/target"

check_installation() (
    cd "$work_directory/$1"
    PATH="$PWD/bin:$PATH"
    countersign serve --listen 127.0.0.1:0 --scan-network 127.0.0.0/8 --demo >serve.log &
    server_pid=$!
    trap 'kill $server_pid' EXIT
    until grep -q "claude mcp add" serve.log; do kill -0 $server_pid && sleep 0.2 || exit 1; done
    COUNTERSIGN_URL=$(grep -m 1 -o 'http://[0-9.:]*' serve.log) COUNTERSIGN_TOKEN=$(countersign token --org doctor) countersign doctor
)

cd "$work_directory"
cargo install --quiet --locked --debug --root from-git --git "file://$repository" countersign
check_installation from-git

# No registry has the crates that the command's package needs, so they are patched in from their packages.
cargo package --quiet --no-verify --allow-dirty --workspace --exclude countersign-tests --manifest-path "$repository/Cargo.toml"
mkdir .cargo
{
    # A package has no profiles. Without the workspace's, every dependency is compiled again, with debug information.
    awk '/^\[/ { is_dev_profile = /^\[profile\.dev/ } is_dev_profile' "$repository/Cargo.toml"
    echo "[patch.crates-io]"
    for package in "$CARGO_TARGET_DIR"/package/*.crate; do
        tar -xzf "$package"
        package_directory=$(basename "$package" .crate)
        echo "${package_directory%-*} = { path = \"$work_directory/$package_directory\" }"
    done
} >.cargo/config.toml
(cd countersign-[0-9]* && cargo update --quiet --workspace)
cargo install --quiet --locked --debug --root from-package --path countersign-[0-9]*
check_installation from-package
