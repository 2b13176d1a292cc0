package plugin

import (
	"fmt"
	"strings"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/version"
	"github.com/berth-project/berth/packaging/manifests"
)

// upgradedImage moves the controller's image along with the plugin, unless its tag or digest was the user's own choice.
func (i installation) upgradedImage() string {
	image := i.settings.Controller.Image
	if repository, follows := strings.CutSuffix(image, ":"+manifests.Tag(i.version)); follows {
		return repository + ":" + manifests.Tag(version.Version)
	}
	return image
}

// checkUpgrade refuses to go back: older kinds would drop the fields that they do not know from the user's objects.
func (i installation) checkUpgrade(next clusterconfig.Config) error {
	const remedy = "add --allow-downgrade if you mean to go back"
	if isOlder(version.Version, i.version) {
		return fmt.Errorf("nothing was done, because the cluster has Berth %s and this plugin is %s\nUpgrade the plugin, or %s",
			i.version, version.Version, remedy)
	}
	if from, to := tagOf(i.settings.Controller.Image), tagOf(next.Controller.Image); isOlder(to, from) {
		return fmt.Errorf("nothing was done, because the controller would go from %s to %s\nGive a newer --%s, or %s", from, to, imageFlag, remedy)
	}
	return nil
}

func isOtherVersion(image string) bool {
	return isOlder(tagOf(image), version.Version) || isOlder(version.Version, tagOf(image))
}

// isOlder is false where either is no version, such as "devel" or "latest".
func isOlder(a, b string) bool {
	return a != version.Devel && version.Newer(b, a)
}
