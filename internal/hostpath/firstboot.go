package hostpath

// What user data puts on a host. All of it goes once the agent is installed.
const (
	FirstBootUnit = "berth-first-boot.service"
	// FirstBootLink enables that unit.
	FirstBootLink = UnitDir + "/multi-user.target.wants/" + FirstBootUnit
	FirstBootDir  = ConfigDir + "/first-boot"
	// FirstBootConfig is the name of the file in that folder that holds the token.
	FirstBootConfig = "config.yaml"
)

// The install script downloads to the first of these from which it can run a program.
const (
	InstallDir      = "/var/lib/berth-install"
	OtherInstallDir = "/opt/berth-install"
)
