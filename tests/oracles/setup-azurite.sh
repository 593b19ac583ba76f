#!/usr/bin/env bash
# Installs Azurite, Microsoft's emulator of Azure Storage, under $PEERS (430 MB). It needs micromamba. Safe to run again.
set -euo pipefail
. "$(dirname "$0")/env.sh"

# Azurite needs Node.js 22, and Debian 12 has 18.
[ -x "$PEERS/node/bin/npm" ] || micromamba create -q -y -p "$PEERS/node" -c conda-forge nodejs=22
PATH=$PEERS/node/bin:$PATH

version=3.37.0
[ "$(cat "$PEERS/azurite/installed" 2>/dev/null)" = "$version" ] && exit 0
npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$PEERS/azurite" "azurite@$version"
echo "$version" >"$PEERS/azurite/installed"
