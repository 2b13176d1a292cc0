package metal

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base32"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
)

// The entries of a site's Secret.
const (
	tlsKeyEntry = "tls.key"
	rootEntry   = "root.key"
)

// keys are a site's. Every agent can read operations, so their secrets are derived from root, and stored nowhere.
type keys struct {
	certificate tls.Certificate
	pin         enroll.Hash
	root        []byte
}

// loadKeys makes the site's Secret if there is none. Losing it fails only the installations that are under way.
func loadKeys(ctx context.Context, c client.Writer, live client.Reader, site string) (keys, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: clusterconfig.MetalNamespace, Name: clusterconfig.MetalName(site),
		Labels: map[string]string{managedBy: clusterconfig.MetalAccount},
	}}
	err := live.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	if apierrors.IsNotFound(err) {
		err = createKeys(ctx, c, secret)
	}
	if err != nil {
		return keys{}, fmt.Errorf("the Secret %s: %w", client.ObjectKeyFromObject(secret), err)
	}
	parsed, _ := keyutil.ParsePrivateKeyPEM(secret.Data[tlsKeyEntry])
	key, ok := parsed.(*ecdsa.PrivateKey)
	if !ok || len(secret.Data[rootEntry]) < sha256.Size {
		return keys{}, fmt.Errorf("the Secret %s does not hold this controller's keys; if it is yours, give it another name, "+
			"and otherwise delete it", client.ObjectKeyFromObject(secret))
	}
	self := &x509.Certificate{Subject: pkix.Name{CommonName: clusterconfig.MetalAccount}, NotBefore: time.Unix(0, 0), NotAfter: time.Now().AddDate(30, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, self, self, key.Public(), key)
	if err != nil {
		return keys{}, err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	return keys{tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, enroll.HashKey(public), secret.Data[rootEntry]}, err
}

func createKeys(ctx context.Context, c client.Writer, secret *corev1.Secret) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	encoded, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return err
	}
	secret.Data = map[string][]byte{tlsKeyEntry: encoded, rootEntry: []byte(rand.Text() + rand.Text())}
	return c.Create(ctx, secret, fieldOwner)
}

// derive gives 130 bits, as lower-case letters and digits.
func (k keys) derive(purpose string, op types.UID, attempt string) string {
	mac := hmac.New(sha256.New, k.root)
	fmt.Fprintln(mac, purpose, op, attempt)
	return strings.ToLower(base32.StdEncoding.EncodeToString(mac.Sum(nil))[:26])
}

// bootID is the secret part of the URLs of one boot attempt.
func (k keys) bootID(op types.UID, attempt string) string {
	return k.bootPrefix(op) + k.derive("boot", op, attempt)
}

// bootPrefix tells the media of all an operation's attempts from anybody else's.
func (k keys) bootPrefix(op types.UID) string { return k.derive("media", op, "")[:8] }

// installerSecret and reporterSecret begin with the operation's UID, by which the server finds it.
func (k keys) installerSecret(op types.UID, attempt string) string {
	return string(op) + "." + k.derive("installer", op, attempt)
}

func (k keys) reporterSecret(op types.UID) string {
	return string(op) + "." + k.derive("reporter", op, "")
}

func (k keys) joinToken(op types.UID) enroll.Token {
	return enroll.Token{ID: k.derive("token ID", op, "")[:8], Secret: k.derive("token", op, "")}
}
