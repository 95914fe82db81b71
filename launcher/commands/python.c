#include "launcher/commands/python.h"

#include "launcher/base/system.h"
#include "launcher/display/console.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REMEDY                                                                                     \
    "In pixring's checkout, run pip install '.[minari,lerobot,video]' with Python 3.11 or newer. " \
    "Set PIXRING_PYTHON to that Python if it is not the python3 on PATH."

/* The working folder leaves the search path: it may well hold a folder named minari or pixring. */
static char program[] =
    "import sys\n"
    "sys.path = [folder for folder in sys.path if folder]\n"
    "try:\n"
    "    from pixring.datasets._command import main\n"
    "except ImportError as error:\n"
    "    sys.exit('pixring: %s needs the Python package, which %s cannot import (%s). '\n"
    "             % (sys.argv[1], sys.executable, error) + \"" REMEDY "\")\n"
    "sys.exit(main())\n";

int command_in_python(const options *given)
{
    size_t count = 0;
    while (given->words[count])
        count++;
    char **words = allocated(calloc(count + 6, sizeof *words));
    words[0] = plan_python();
    words[1] = "-c";
    words[2] = program;
    words[3] = given->words[0];
    if (given->help)
        words[4] = "--help";
    else
        memcpy(words + 3, given->words, count * sizeof *words);
    execvp(words[0], words);
    console_warn("%s needs Python, and %.512s cannot be started: %s. " REMEDY, given->words[0],
                 words[0], strerror(errno));
    free(words);
    return EXIT_FAILURE;
}
