"""Repairs a copy of Iceberg's runtime jar that lacks its shaded Jackson and HttpClient classes.

It points the dangling references at the ordinary class names, since PySpark supplies Jackson.

Usage: unshade_iceberg_jar.py IN.jar OUT.jar
"""

import struct
import sys
import zipfile

SHADED_HTTP_CLIENT = "org/apache/iceberg/shaded/org/apache/hc/"
PACKAGES = {
    "org/apache/iceberg/shaded/com/fasterxml/": "com/fasterxml/",
    SHADED_HTTP_CLIENT: "org/apache/hc/",
    "org/apache/iceberg/shaded/org/apache/parquet/shaded/com/fasterxml/": "com/fasterxml/",
}
# A class file names packages with slashes, and its strings for reflection name them with dots.
RENAMES = [
    (shaded.replace("/", separator).encode(), plain.replace("/", separator).encode())
    for shaded, plain in PACKAGES.items()
    for separator in "/."
]

# The tags of a class file's constant pool, and the size of each fixed-size constant.
UTF8, LONG, DOUBLE = 1, 5, 6
CONSTANT_BYTES = {3: 4, 4: 4, 5: 8, 6: 8, 7: 2, 8: 2, 9: 4, 10: 4, 11: 4, 12: 4, 15: 3, 16: 2, 17: 4, 18: 4}
CONSTANT_BYTES |= {19: 2, 20: 2}


def rename_packages(class_file: bytes) -> bytes:
    if not any(shaded in class_file for shaded, _ in RENAMES):
        return class_file
    [slots] = struct.unpack_from(">H", class_file, 8)
    parts, offset, slot = [class_file[:10]], 10, 1
    while slot < slots:
        tag = class_file[offset]
        if tag == UTF8:
            [length] = struct.unpack_from(">H", class_file, offset + 1)
            end = offset + 3 + length
            text = class_file[offset + 3 : end]
            for shaded, plain in RENAMES:
                text = text.replace(shaded, plain)
            parts.append(struct.pack(">BH", UTF8, len(text)) + text)
        else:
            end = offset + 1 + CONSTANT_BYTES[tag]
            parts.append(class_file[offset:end])
        offset = end
        slot += 2 if tag in (LONG, DOUBLE) else 1
    return b"".join(parts) + class_file[offset:]


def main(source_jar: str, target_jar: str) -> None:
    with zipfile.ZipFile(source_jar) as source, zipfile.ZipFile(target_jar, "w") as target:
        # The jar lists some names twice.
        for name in dict.fromkeys(source.namelist()):
            if name.endswith("/") or "fasterxml" in name or name.startswith(SHADED_HTTP_CLIENT):
                continue
            content = source.read(name)
            target.writestr(name, rename_packages(content) if name.endswith(".class") else content)


if __name__ == "__main__":
    main(*sys.argv[1:])
