// Linked into the static Linux binary. To look up a host or a user, a static glibc loads the modules that the machine's
// nsswitch.conf names, and crashes in those of another version. This keeps it to the sources that are built in.

#include <features.h>
#include <nss.h>

#if !__GLIBC_PREREQ(2, 34)
#error "A static build needs glibc 2.34 or later, which has the files and dns sources built in."
#endif

__attribute__((constructor)) static void use_built_in_sources(void) {
  __nss_configure_lookup("hosts", "files dns");
  __nss_configure_lookup("passwd", "files");
}
