package bmcsim

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"slices"
	"strconv"
)

type session struct{ id, user, token string }

// Sessions lists the paths of the open sessions of the BMC's account.
func (b *BMC) Sessions() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var paths []string
	for _, s := range b.sessions {
		if s.user == b.Username {
			paths = append(paths, b.sessionPath(s))
		}
	}
	return paths
}

// FillSessions lets another user take every free session, and returns their paths.
func (b *BMC) FillSessions() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var paths []string
	for !b.poolFull() {
		paths = append(paths, b.sessionPath(b.open("someone-else")))
	}
	return paths
}

// ForgetSessions ends every session, as a restart of the BMC does. Their IDs are then given out again.
func (b *BMC) ForgetSessions() { b.locked(func() { b.sessions, b.logins = nil, 0 }) }

func (b *BMC) poolFull() bool { return len(b.sessions) >= cmp.Or(b.faults.SessionLimit, 8) }

func (b *BMC) sessionsPath() string {
	if b.faults.OldSessionsPath {
		return root + "/Sessions"
	}
	return cmp.Or(b.tree[root].link("Links", "Sessions"), root+"/SessionService/Sessions")
}

func (b *BMC) sessionPath(s session) string { return b.sessionsPath() + "/" + s.id }

func (b *BMC) open(user string) session {
	b.logins++
	s := session{id: strconv.Itoa(b.logins), user: user, token: rand.Text()}
	b.sessions = append(b.sessions, s)
	return s
}

func (b *BMC) login(c call) reply {
	if c.fields.text("UserName") != b.Username || c.fields.text("Password") != b.Password {
		return refuse(http.StatusUnauthorized, base+"ResourceAtUriUnauthorized", "The user name or password is wrong.")
	}
	if b.poolFull() {
		return refuse(http.StatusServiceUnavailable, "IDRAC.2.8.RAC0218", "The maximum number of user sessions is reached.")
	}
	s := b.open(b.Username)
	r := answer(http.StatusCreated, b.viewSessions(b.sessionPath(s)))
	r.header.Set("X-Auth-Token", s.token)
	r.header.Set("Location", b.sessionPath(s))
	return r
}

// logout ends anyone's session, as an administrator may.
func (b *BMC) logout(c call) reply {
	i := slices.IndexFunc(b.sessions, func(s session) bool { return b.sessionPath(s) == c.Path })
	if i < 0 {
		return notFound(c.Path)
	}
	b.sessions = slices.Delete(b.sessions, i, i+1)
	return done
}

func (b *BMC) authorized(c call) bool {
	if user, password, ok := (&http.Request{Header: c.Header}).BasicAuth(); ok {
		return user == b.Username && password == b.Password
	}
	return slices.ContainsFunc(b.sessions, func(s session) bool { return s.token == c.Header.Get("X-Auth-Token") })
}

func (b *BMC) viewSessions(path string) Object {
	members := []Object{}
	for _, s := range b.sessions {
		if b.sessionPath(s) == path {
			return Object{"@odata.id": path, "@odata.type": "#Session.v1_3_0.Session", "Id": s.id, "Name": "Session", "UserName": s.user}
		}
		members = append(members, ref(b.sessionPath(s)))
	}
	if path != b.sessionsPath() {
		return nil
	}
	return Object{
		"@odata.id": path, "@odata.type": "#SessionCollection.SessionCollection", "Name": "Sessions",
		"Members": members, "Members@odata.count": len(members),
	}
}
