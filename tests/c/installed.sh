#!/bin/sh
# Installs the library and moves it, then builds and runs examples/c through each of its two descriptions.
set -eu
cmake=$1 build=$2 example=$3 folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
"$cmake" --install "$build" --component library --prefix "$folder/first"
mv "$folder/first" "$folder/moved"

"$cmake" -S "$example" -B "$folder/build" -DCMAKE_PREFIX_PATH="$folder/moved"
"$cmake" --build "$folder/build"
"$folder/build/example"

command -v pkg-config || exit 0
export PKG_CONFIG_PATH="$(dirname "$(find "$folder" -name tilewright.pc)")"
cc $CFLAGS "$example/main.c" $(pkg-config --cflags --libs tilewright) -o "$folder/example"
"$folder/example"
