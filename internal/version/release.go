package version

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Release is a version as `git describe` gives it, taken apart. Each packaging system has its own way to say "before"
// and "after" a tag, and the methods spell it so that all agree with Compare.
type Release struct {
	major, minor, patch int
	// stage and stageNumber are those of a pre-release, such as rc and 1.
	stage       string
	stageNumber int
	// commits counts from the tag to commit.
	commits int
	commit  string
	dirty   bool
}

var described = regexp.MustCompile(`^v?(\d{1,9})\.(\d{1,9})\.(\d{1,9})(?:-([a-z]+)(?:\.?(\d{1,9}))?)?(?:-(\d{1,9})-(g[0-9a-f]+))?$`)

// Parse reads a version. A build that was given none comes before all others.
func Parse(text string) (Release, error) {
	if text == Devel {
		return Release{stage: Devel}, nil
	}
	clean, dirty := strings.CutSuffix(text, "-dirty")
	m := described.FindStringSubmatch(clean)
	if m == nil {
		return Release{}, fmt.Errorf("%q is not a version such as v1.2.3, v1.2.3-rc.1 or v1.2.3-4-g0a1b2c3", text)
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(m[i]) // A part that is missing counts as 0.
		return n
	}
	return Release{
		major: number(1), minor: number(2), patch: number(3), stage: m[4], stageNumber: number(5),
		commits: number(6), commit: m[7], dirty: dirty,
	}, nil
}

// Newer reports whether a is known to come after b.
func Newer(a, b string) bool {
	ra, errA := Parse(a)
	rb, errB := Parse(b)
	return errA == nil && errB == nil && ra.Compare(rb) > 0
}

// Compare orders releases. Two branches that are equally far from a tag have no order.
func (r Release) Compare(o Release) int {
	return cmp.Or(
		cmp.Compare(r.major, o.major), cmp.Compare(r.minor, o.minor), cmp.Compare(r.patch, o.patch),
		falseFirst(r.stage == "", o.stage == ""), cmp.Compare(r.stage, o.stage), cmp.Compare(r.stageNumber, o.stageNumber),
		cmp.Compare(r.commits, o.commits), falseFirst(r.dirty, o.dirty),
	)
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// Package is the version for dpkg and rpm, in both of which ~ means before.
func (r Release) Package() string {
	text := fmt.Sprintf("%d.%d.%d", r.major, r.minor, r.patch)
	if r.stage != "" {
		text += fmt.Sprintf("~%s.%d", r.stage, r.stageNumber)
	}
	return text + r.sinceTag("+")
}

// Semantic is the version for krew. Semantic versions cannot say "after", so as in Go's pseudo-versions a build
// after a release is the earliest pre-release of the next.
func (r Release) Semantic() string {
	switch since := r.sinceTag("."); {
	case r.stage != "":
		return fmt.Sprintf("v%d.%d.%d-%s.%d%s", r.major, r.minor, r.patch, r.stage, r.stageNumber, since)
	case since != "":
		return fmt.Sprintf("v%d.%d.%d-0%s", r.major, r.minor, r.patch+1, since)
	}
	return fmt.Sprintf("v%d.%d.%d", r.major, r.minor, r.patch)
}

func (r Release) sinceTag(separator string) string {
	if r.commits == 0 && !r.dirty {
		return ""
	}
	text := separator + strconv.Itoa(r.commits)
	if r.commits > 0 {
		text += "." + r.commit
	}
	if r.dirty {
		text += ".dirty"
	}
	return text
}
