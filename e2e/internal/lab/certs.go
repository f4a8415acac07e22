package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Cert names the PEM files of a certificate. Guests can read them too.
type Cert struct{ CA, Cert, Key string }

type authority struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
	file string
}

// IssueCert has the lab's CA sign a new certificate for the given names and addresses. Issuing
// the same name again replaces the files.
func (l *Lab) IssueCert(name string, hosts ...string) Cert {
	l.Helper()
	if l.ca == nil {
		template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
		l.ca = &authority{cert: template}
		l.ca.cert, l.ca.key = l.sign("lab CA", template)
		l.ca.file = l.writePEM("ca.pem", "CERTIFICATE", l.ca.cert.Raw)
	}
	template := &x509.Certificate{
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	cert, key := l.sign(name, template)
	keyDER, err := x509.MarshalECPrivateKey(key)
	l.Must(err)
	return Cert{
		CA:   l.ca.file,
		Cert: l.writePEM(name+".pem", "CERTIFICATE", cert.Raw),
		Key:  l.writePEM(name+"-key.pem", "EC PRIVATE KEY", keyDER),
	}
}

// sign makes a key and its certificate. The CA's own is signed with that same key.
func (l *Lab) sign(name string, template *x509.Certificate) (*x509.Certificate, *ecdsa.PrivateKey) {
	l.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	l.Must(err)
	signer := l.ca.key
	if template.IsCA {
		signer = key
	}
	template.Subject = pkix.Name{CommonName: name}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	der, err := x509.CreateCertificate(rand.Reader, template, l.ca.cert, key.Public(), signer)
	l.Must(err)
	cert, err := x509.ParseCertificate(der)
	l.Must(err)
	return cert, key
}

func (l *Lab) writePEM(name, kind string, der []byte) string {
	l.Helper()
	return l.WriteFile("shared/tls/"+name, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
}

func (l *Lab) tlsConfig(files Cert) *tls.Config {
	l.Helper()
	pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	l.Must(err)
	roots := x509.NewCertPool()
	roots.AddCert(l.ca.cert)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}
}
