package enroll

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// PullCredentials reads a Docker config. Its errors never quote it.
func PullCredentials(config []byte) ([]PullCredential, error) {
	var parsed struct {
		Auths map[string]struct{ Username, Password, Auth string }
	}
	if json.Unmarshal(bytes.TrimPrefix(config, []byte("\ufeff")), &parsed) != nil || len(parsed.Auths) == 0 {
		return nil, errors.New("it has no .dockerconfigjson with logins")
	}
	var credentials []PullCredential
	for _, address := range slices.Sorted(maps.Keys(parsed.Auths)) {
		login := parsed.Auths[address]
		registry, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(address), "https://"), "http://"), "/")
		if login.Auth != "" {
			pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(login.Auth, "=\r\n"))
			var found bool
			if login.Username, login.Password, found = strings.Cut(string(pair), ":"); err != nil || !found {
				return nil, fmt.Errorf("the auth of %s is not USER:PASSWORD in base64", registry)
			}
		}
		if login.Password == "" {
			continue
		}
		credentials = append(credentials, PullCredential{Registry: registry, Username: login.Username, Password: login.Password})
	}
	if len(credentials) == 0 {
		return nil, errors.New("none of its logins has a password; hosts cannot use a credsStore or an identitytoken")
	}
	return credentials, nil
}
