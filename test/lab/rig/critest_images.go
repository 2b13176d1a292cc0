package rig

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth-project/berth/internal/parts"
)

// CritestSandbox replaces the lab's sandbox image, whose sleep a spec would take for one that outlived its timeout.
const CritestSandbox = Registry + "/pause:lab"

// critestTree holds the programs of the stand-ins for critest's images.
var critestTree = parts.Tree{
	Name:        "critest-images",
	Suite:       "trixie",
	Packages:    []string{"busybox", "coreutils", "nginx", "procps", "util-linux"},
	ExtractOnly: true,
}

// PushCritestImages pushes a stand-in for each image that critest names by a tag. Each has the original's path, so a
// host finds it if the lab's registry is its mirror.
func (c *Cluster) PushCritestImages(ctx context.Context) error {
	images, err := critestImages(ctx)
	if err != nil {
		return err
	}
	for path, image := range images {
		if _, err := c.push(ctx, Registry+"/"+path, image); err != nil {
			return err
		}
	}
	return nil
}

// standIn is an image with a shell and its tools, and perhaps more files.
type standIn struct {
	files  parts.Files
	config v1.Config
}

func critestImages(ctx context.Context) (map[string]v1.Image, error) {
	root, err := critestTree.Dir(ctx)
	if err != nil {
		return nil, err
	}
	shell, err := critestShell(ctx, root)
	if err != nil {
		return nil, err
	}
	base, err := shell.Layer("critest-shell")
	if err != nil {
		return nil, err
	}
	recipes, err := critestStandIns(root)
	if err != nil {
		return nil, err
	}
	images := map[string]v1.Image{}
	for path, recipe := range recipes {
		layers := []v1.Layer{base}
		if recipe.files != nil {
			layer, err := recipe.files.Layer("critest")
			if err != nil {
				return nil, err
			}
			layers = append(layers, layer)
		}
		recipe.config.Env = []string{"PATH=/bin"}
		if recipe.config.Cmd == nil {
			recipe.config.Cmd = []string{"sh"}
		}
		if images[path], err = parts.Image(recipe.config, layers...); err != nil {
			return nil, err
		}
	}
	return images, nil
}

func critestStandIns(root string) (map[string]standIn, error) {
	const e2e, own = "e2e-test-images/", "k8s-staging-cri-tools/"
	nginx, err1 := nginxStandIn(root, 80)
	hostNginx, err2 := nginxStandIn(root, 12003)
	noNewPrivs, err3 := noNewPrivsStandIn(root)
	as := func(user string) standIn { return standIn{config: v1.Config{User: user}} }
	// critest counts image IDs, so only those that are meant to be one image have the same mark.
	marked := func(mark string) standIn { return standIn{files: parts.Files{mark: {Mode: 0o644}}} }
	return map[string]standIn{
		"pause:lab":            {config: v1.Config{User: "65535:65535", Cmd: []string{"sh", "-c", "trap 'exit 0' TERM INT; tail -f /dev/null & wait"}}},
		e2e + "busybox:1.29-2": {},
		e2e + "nginx:1.14-2":   nginx,
		e2e + "nonewprivs:1.3": noNewPrivs,
		e2e + "httpd:2.4.39-4": {
			files:  parts.Files{"www/index.html": {Mode: 0o644, Content: "It works.\n"}},
			config: v1.Config{Cmd: []string{"sh", "-c", "trap 'exit 0' TERM; echo starting httpd; httpd -f -h /www & wait"}},
		},
		own + "hostnet-nginx-" + runtime.GOARCH: hostNginx,
		own + "test-image-predefined-group": {
			files: parts.Files{
				"etc/passwd": {Mode: 0o644, Content: "default-user:x:1000:1000::/:/bin/sh\n"},
				"etc/group":  {Mode: 0o644, Content: "default-user:x:1000:\ngroup-defined-in-image:x:50000:default-user\n"},
			},
			config: v1.Config{User: "1000"},
		},
		own + "test-image-user-uid":            as("1002"),
		own + "test-image-user-uid-group":      as("1003:1003"),
		own + "test-image-user-username":       as("www-data"),
		own + "test-image-user-username-group": as("www-data:www-data"),
		own + "test-image-latest":              marked("latest"),
		own + "test-image-tag:test":            marked("test"),
		own + "test-image-tag:all":             marked("all"),
		own + "test-image-1":                   marked("1"),
		own + "test-image-2":                   marked("2"),
		own + "test-image-3":                   marked("3"),
		own + "test-image-tags:1":              marked("tags"),
		own + "test-image-tags:2":              marked("tags"),
		own + "test-image-tags:3":              marked("tags"),
	}, errors.Join(err1, err2, err3)
}

func critestShell(ctx context.Context, root string) (parts.Files, error) {
	// The static busybox names the applets. Its own shell would not do, because it runs them without a look at /bin.
	static, err := busyboxFiles(ctx)
	if err != nil {
		return nil, err
	}
	files := parts.Files{
		"lib":        {Link: "usr/lib"},
		"lib64":      {Link: "usr/lib"},
		"tmp":        {Mode: fs.ModeDir | 0o777},
		"var/run":    {Mode: fs.ModeDir | 0o755},
		"etc/passwd": {Mode: 0o644, Content: "root:x:0:0::/:/bin/sh\nwww-data:x:33:33::/:/bin/false\nnobody:x:65534:65534::/:/bin/false\n"},
		"etc/group":  {Mode: 0o644, Content: "root:x:0:\nwww-data:x:33:\nnogroup:x:65534:\n"},
	}
	// Debian's busybox lacks ipcs and pgrep.
	for _, name := range []string{"busybox", "ipcs", "pgrep"} {
		if err := addLinked(files, "bin/"+name, filepath.Join(root, "usr/bin", name), root); err != nil {
			return nil, err
		}
	}
	// These become hard links. A spec masks /bin/ls, which through a symbolic link would mask them all.
	for name, entry := range static {
		if entry.Link == "busybox" {
			files[name] = files["bin/busybox"]
		}
	}
	return files, nil
}

func nginxStandIn(root string, port int) (standIn, error) {
	var config strings.Builder
	if err := templates.ExecuteTemplate(&config, "critest-nginx.conf", port); err != nil {
		return standIn{}, err
	}
	files := parts.Files{
		"etc/nginx/nginx.conf": {Mode: 0o644, Content: config.String()},
		"var/lib/nginx":        {Mode: fs.ModeDir | 0o755},
	}
	return standIn{files, v1.Config{Cmd: []string{"nginx"}}}, addLinked(files, "bin/nginx", filepath.Join(root, "usr/sbin/nginx"), root)
}

// noNewPrivsStandIn prints the effective user of a program that is set-user-ID root. busybox would drop that privilege.
func noNewPrivsStandIn(root string) (standIn, error) {
	id := filepath.Join(root, "usr/bin/id")
	dir, err := parts.Cached("critest-setuid", id, func(dir string) error {
		// Only root can reach the program in the cache.
		path := filepath.Join(dir, "private/id")
		if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := CopyProgram(id, path); err != nil {
			return err
		}
		return os.Chmod(path, fs.ModeSetuid|0o755)
	})
	if err != nil {
		return standIn{}, err
	}
	files := parts.Files{}
	config := v1.Config{Cmd: []string{"sh", "-c", `echo "Effective uid: $(setuid-id -u)"`}}
	return standIn{files, config}, addLinked(files, "bin/setuid-id", filepath.Join(dir, "private/id"), root)
}
