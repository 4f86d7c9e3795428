// The init of a guest that does nothing but show that it has booted.
#include <sys/reboot.h>
#include <termios.h>
#include <unistd.h>

int main(void) {
    return getpid() != 1 || write(1, "booted\n", 7) != 7 || tcdrain(1) != 0 || reboot(RB_AUTOBOOT) != 0;
}
