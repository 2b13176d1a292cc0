package installer

import (
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

var (
	consoleArgument = regexp.MustCompile(`^console=((?:tty|hvc)\w+)(?:,(\d+))?`)
	baudRates       = map[string]uint32{"9600": unix.B9600, "19200": unix.B19200, "38400": unix.B38400, "57600": unix.B57600, "115200": unix.B115200}
)

// consoles holds terminals that do not block, so that a serial line which nobody reads cannot stop the installer.
type consoles []int

func (c consoles) Write(p []byte) (int, error) {
	for _, fd := range c {
		_, _ = unix.Write(fd, p) // A port that is not there fails, and the others are still to be served.
	}
	return len(p), nil
}

// consoleLog writes to every console. Linux takes only the first serial port that the command line names, but a
// BMC's may be the second, so the others are set up here.
func consoleLog(commandLine string) *slog.Logger {
	names := strings.Fields(attribute("/sys/class/tty/console/active"))
	speeds := map[string]uint32{}
	for argument := range strings.FieldsSeq(commandLine) {
		if m := consoleArgument.FindStringSubmatch(argument); m != nil && !slices.Contains(names, m[1]) {
			names, speeds[m[1]] = append(names, m[1]), baudRates[m[2]]
		}
	}
	var all consoles
	for _, name := range names {
		fd, err := unix.Open("/dev/"+name, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
		if err != nil {
			continue
		}
		if line, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil && speeds[name] != 0 {
			line.Cflag = line.Cflag&^unix.CBAUD | speeds[name] | unix.CLOCAL
			_ = unix.IoctlSetTermios(fd, unix.TCSETS, line) // At worst the line keeps its speed.
		}
		all = append(all, fd)
	}
	if len(all) == 0 {
		all = consoles{unix.Stderr}
	}
	return slog.New(slog.NewTextHandler(all, nil))
}
