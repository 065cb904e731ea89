SUMMARY = "Says why OpenCL does not work, and prints a fix"
LICENSE = "MIT | Apache-2.0"
LIC_FILES_CHKSUM = " \
    file://${COMMON_LICENSE_DIR}/MIT;md5=0835ade698e0bcf8506ecda2f7b4f302 \
    file://${COMMON_LICENSE_DIR}/Apache-2.0;md5=89aea4e17d99a7cacdbeed46a0096b10 \
"

# Packages a release binary, since the Rust of most Yocto releases is too old to build it.
# Copy the binaries of dist/ into files/, beside this recipe.
CLDOCTOR_ARCH = "${TARGET_ARCH}"
CLDOCTOR_ARCH:arm = "armv7"
CLDOCTOR_FILE = "cldoctor-${CLDOCTOR_ARCH}"

SRC_URI = "file://${CLDOCTOR_FILE}"
# Files are unpacked into UNPACKDIR since Yocto 5.1, and into WORKDIR before.
S = "${@d.getVar('UNPACKDIR') or d.getVar('WORKDIR')}"

COMPATIBLE_HOST = "(aarch64|arm|x86_64)-.*-linux.*"

do_configure[noexec] = "1"
do_compile[noexec] = "1"

do_install() {
    install -D -m 0755 ${S}/${CLDOCTOR_FILE} ${D}${bindir}/cldoctor
}

INHIBIT_PACKAGE_STRIP = "1"
INHIBIT_PACKAGE_DEBUG_SPLIT = "1"
INSANE_SKIP:${PN} += "already-stripped ldflags"
