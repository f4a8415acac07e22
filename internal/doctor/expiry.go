package doctor

import (
	"crypto/x509"
	"encoding/pem"
	"time"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/textfile"
)

// notice is how early an expiry is reported.
const notice = 14 * 24 * time.Hour

// expiry reports whether something that Nomad asks for has expired already.
func (e *examination) expiry() (lapsed bool) {
	lapsed = e.expires(api.TokenExpiring, "Nomad's token", e.Token.Life, e.Settings.TokenInFile,
		"use a token with no expiry, or have it renewed in nomad.token_file")
	for _, c := range e.Certificates {
		if e.expires(api.CertExpiring, "the certificate in "+c.Path, c.Life, true, "renew it; drainhold reads the new file by itself") && c.Nomad {
			lapsed = true
		}
	}
	return lapsed
}

// expires spares what is in a file until the last fifth of its life, since
// short-lived credentials are rotated there before that.
func (e *examination) expires(code api.Code, what string, life Life, inFile bool, cure string) (expired bool) {
	left, when := life.To.Sub(e.Now), life.To.UTC().Format(time.RFC3339)
	switch {
	case life.To.IsZero(), left > notice, inFile && left > life.To.Sub(life.From)/5:
	case left <= 0:
		e.find(code, api.Critical, what+" expired at "+when, cure)
		return true
	case left <= e.Settings.Timeout:
		e.find(code, api.Critical, what+" expires at "+when+", before a shutdown that began now might end", cure)
	default:
		e.find(code, api.Warning, what+" expires at "+when, cure)
	}
	return false
}

// readCertificates reads the certificates that the settings name. A file that
// cannot be used is left for the connection to report.
func readCertificates(s port.Settings) []Certificate {
	var certificates []Certificate
	seen := map[string]bool{"": true}
	for _, file := range []struct {
		path          string
		nomad, bundle bool
	}{
		{s.NomadCert, true, false}, {s.NomadCA, true, true},
		{s.ConsulCert, false, false}, {s.ConsulCA, false, true},
	} {
		if !seen[file.path] {
			seen[file.path] = true
			certificates = append(certificates, Certificate{file.path, file.nomad, lifeOf(file.path, file.bundle)})
		}
	}
	return certificates
}

// lifeOf gives a chain the life of its shortest-lived member. A bundle of
// authorities lasts as long as its newest, since old ones stay in it.
func lifeOf(path string, bundle bool) (life Life) {
	data, _ := textfile.Read(path)
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		c, err := x509.ParseCertificate(block.Bytes)
		if err == nil && (life.To.IsZero() || c.NotAfter.After(life.To) == bundle) {
			life = Life{c.NotBefore, c.NotAfter}
		}
	}
	return life
}
