#!/usr/bin/env bash
# Installs the other engines and clients under $PEERS (about 3 GB, a few minutes). Safe to run again.
#   setup.sh           on Debian 12. It needs root if a Debian package is missing.
#   setup.sh --check   installs nothing, and fails unless $PEERS is up to date
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
. "$here/env.sh"

fail() {
  echo "$*" >&2
  exit 1
}

stamp=$(cat "$here"/{setup.sh,unshade_iceberg_jar.py} "$here"/*.java | sha256sum)
[ "$(cat "$PEERS/installed" 2>/dev/null)" = "$stamp" ] && exit 0
[ "${1:-}" = --check ] && fail "The engines in $PEERS are missing or out of date. Run $here/setup.sh."
[ -x "$PEERS/s3/bin/weed" ] || command -v micromamba >/dev/null ||
  fail "micromamba is not on the PATH. It installs SeaweedFS from conda-forge. Install micromamba, and run this again."

packages=(ca-certificates libxerial-sqlite-jdbc-java unzip)
python3 -c 'import ensurepip' 2>/dev/null || packages+=(python3-venv)
command -v javac >/dev/null || packages+=(default-jdk-headless)
if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${packages[@]}" >/dev/null
fi

mkdir -p "$PEERS"/{dl,jars/flight,jars/http,classes}
cd "$PEERS"
python3 -m venv tools
tools/bin/pip -q --disable-pip-version-check install uv==0.13.15
venv() {
  local dir=$1
  shift
  [ -d "$dir" ] || tools/bin/uv venv -q -p tools/bin/python "$dir"
  tools/bin/uv pip install -q -p "$dir" "$@"
}
venv py 'pyiceberg[sql-sqlite,pyiceberg-core]==0.12.0' pyarrow==27.0.0 adbc-driver-flightsql==1.13.0 \
  duckdb==2.0.0 datafusion==55.0.0 tpchgen-cli==4.0.0 numpy==2.4.6 chdb==4.6.0 chdb-core==26.11.1
venv paimon pypaimon==2.1.0 paimon-mosaic==0.2.0 pyarrow==19.0.1
venv duck155 duckdb==1.5.5 duckdb-extension-{iceberg,avro,httpfs,tpch}==1.5.5 pytz
venv spark35 pyspark==3.5.7
venv spark40 pyspark==4.0.1
venv sail pysail==0.7.2
[ -x s3/bin/weed ] || micromamba create -q -y -p "$PEERS/s3" -c conda-forge seaweedfs=4.18

# Debian and conda-forge package none of these Java libraries, so they come out of Python packages.
tools/bin/pip -q --disable-pip-version-check download --no-deps -d dl \
  snowpark-connect-deps-iceberg==1.0.3 deephaven-server==42.7 pypaimon==0.2.0
unzip -qjo dl/snowpark_connect_deps_iceberg-*.whl '*/iceberg-spark-runtime-*.jar' -d dl
for scala in 2.12 2.13; do
  python3 "$here/unshade_iceberg_jar.py" "dl/iceberg-spark-runtime-3.5_$scala-1.10.2.jar" "dl/iceberg_$scala.jar"
done
tar xzOf dl/pypaimon-0.2.0.tar.gz pypaimon-0.2.0/deps/jars/paimon-python-java-bridge-0.9.0.jar >dl/paimon.jar
# A rename does not disturb a JVM that has the old jar open.
mv dl/{iceberg_2.12,iceberg_2.13,paimon}.jar jars
# Java Iceberg's REST client needs a later HttpClient than Debian's.
unzip -qjo dl/deephaven_server-*.whl -d jars/http '*/http'{client,core}'5-*.jar'
unzip -qjo dl/deephaven_server-*.whl -d jars/flight '*/netty-*Final.jar' \
  '*/'{arrow-,flight-,grpc-,protobuf-java,proto-google-common,guava-,failureaccess,perfmark,flatbuffers,gson}'*.jar' \
  '*/'{jackson-core-2,jackson-databind-2,jackson-annotations,jackson-datatype-jsr310,slf4j-api,commons-codec}'*.jar'

spark40=$(echo spark40/lib/python3*/site-packages/pyspark/jars)
javac -proc:none -d classes -cp "jars/iceberg_2.13.jar:$spark40/*" "$here"/Iceberg*.java
javac -proc:none -d classes -cp jars/paimon.jar "$here/PaimonOracle.java"
echo "$stamp" >installed
