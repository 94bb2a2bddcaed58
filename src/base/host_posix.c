#include "base/host.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"

#define PCI_FOLDER "/sys/bus/pci/devices"
#define PCI_DISPLAY_CLASS 0x03

typedef struct {
    unsigned vendor;
    bool found;
} card_search;

static unsigned long pci_attribute(const char *device, const char *attribute) {
    char path[NT_PATH_BYTES], line[32];
    snprintf(path, sizeof path, PCI_FOLDER "/%s/%s", device, attribute);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    const unsigned long value = fgets(line, sizeof line, file) ? strtoul(line, NULL, 16) : 0;
    fclose(file);
    return value;
}

static void visit_device(const char *device, void *context) {
    card_search *search = context;
    search->found |= pci_attribute(device, "vendor") == search->vendor &&
                     pci_attribute(device, "class") >> 16 == PCI_DISPLAY_CLASS;
}

bool nt_host_has_card(unsigned vendor) {
    card_search search = {vendor, false};
    nt_list_folder(PCI_FOLDER, visit_device, &search);
    return search.found;
}

bool nt_user_cache_folder(char path[NT_PATH_BYTES]) {
    const char *chosen = nt_env("XDG_CACHE_HOME"), *home = nt_env("HOME");
    if (chosen && chosen[0] == '/')
        return snprintf(path, NT_PATH_BYTES, "%s", chosen) < NT_PATH_BYTES;
    return home && snprintf(path, NT_PATH_BYTES, "%s/.cache", home) < NT_PATH_BYTES;
}
