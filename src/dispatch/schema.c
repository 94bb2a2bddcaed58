#include "dispatch/schema.h"

#include <string.h>

bool nt_name_of_operand(const char *names, int index, nt_operand_name *name) {
    while (*names) {
        const size_t length = strcspn(names, " ?.");
        *name = (nt_operand_name){names, (int)length, names[length] == '?' || names[length] == '.'};
        if (index-- == 0 || names[length] == '.') return true;
        names += length + strspn(names + length, "? ");
    }
    return false;
}
