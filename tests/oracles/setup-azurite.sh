#!/usr/bin/env bash
# Installs Azurite, Microsoft's emulator of Azure Storage, under $PEERS (350 MB). It needs npm. Safe to run again.
set -euo pipefail
. "$(dirname "$0")/env.sh"

version=3.37.0
[ "$(cat "$PEERS/azurite/installed" 2>/dev/null)" = "$version" ] && exit 0
npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$PEERS/azurite" "azurite@$version"
echo "$version" >"$PEERS/azurite/installed"
