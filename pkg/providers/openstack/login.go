package openstack

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"go.yaml.in/yaml/v3"

	"github.com/causeway-ccm/causeway/internal/values"
	"github.com/causeway-ccm/causeway/pkg/providers"
)

// identity is who logs in: part of [Global] in cloud.conf, and "auth" in clouds.yaml.
type identity struct {
	AuthURL           string `gcfg:"auth-url" yaml:"auth_url"`
	Username          string `gcfg:"username" yaml:"username"`
	UserID            string `gcfg:"user-id" yaml:"user_id"`
	Password          string `gcfg:"password" yaml:"password"`
	ProjectID         string `gcfg:"tenant-id" yaml:"project_id"`
	ProjectName       string `gcfg:"tenant-name" yaml:"project_name"`
	DomainID          string `gcfg:"domain-id" yaml:"domain_id"`
	DomainName        string `gcfg:"domain-name" yaml:"domain_name"`
	ProjectDomainID   string `gcfg:"tenant-domain-id" yaml:"project_domain_id"`
	ProjectDomainName string `gcfg:"tenant-domain-name" yaml:"project_domain_name"`
	UserDomainID      string `gcfg:"user-domain-id" yaml:"user_domain_id"`
	UserDomainName    string `gcfg:"user-domain-name" yaml:"user_domain_name"`
	CredentialID      string `gcfg:"application-credential-id" yaml:"application_credential_id"`
	CredentialName    string `gcfg:"application-credential-name" yaml:"application_credential_name"`
	CredentialSecret  string `gcfg:"application-credential-secret" yaml:"application_credential_secret"`
	TrustID           string `gcfg:"trust-id" yaml:"trust_id"`
	TrusteeID         string `gcfg:"trustee-id" yaml:"-"`
	TrusteePassword   string `gcfg:"trustee-password" yaml:"-"`
	Token             string `gcfg:"token" yaml:"token"`
}

// login is all that a session is made from, certificates included, so that comparing two shows any rotation.
type login struct {
	identity
	region, endpointType string
	ca, cert, key        string
	insecure             bool
}

func (l login) where() string {
	return fmt.Sprintf("region %q and interface %q", l.region, l.endpointType)
}

type cloudEntry struct {
	Auth         identity `yaml:"auth"`
	Profile      string   `yaml:"profile"`
	Cloud        string   `yaml:"cloud"`
	Region       string   `yaml:"region_name"`
	Interface    string   `yaml:"interface"`
	EndpointType string   `yaml:"endpoint_type"`
	CAFile       string   `yaml:"cacert"`
	CertFile     string   `yaml:"cert"`
	KeyFile      string   `yaml:"key"`
	Verify       *bool    `yaml:"verify"`
}

func (cfg *config) readLogin(settings providers.Settings, env *values.Reader) error {
	global, entry := cfg.Global, cloudEntry{}
	if global.UseClouds || global.Cloud != "" {
		var err error
		if entry, err = readCloudsYAML(settings, env, global); err != nil {
			return err
		}
	}
	// As in OCCM, an entry that cloud.conf names wins; else it only fills the gaps.
	who := fillGaps(global.identity, entry.Auth)
	if global.Cloud != "" {
		who = entry.Auth
		who.TrustID, who.TrusteeID, who.TrusteePassword = cmp.Or(global.TrustID, who.TrustID), global.TrusteeID, global.TrusteePassword
		if fillGaps(global.identity, who) != who {
			cfg.ignore("The credentials under [Global] in %s have no effect, because cloud=%s takes those of clouds.yaml. Remove either.", cfg.source, global.Cloud)
		}
	}

	section := values.FromMap(map[string]string{
		"os-endpoint-type": strings.TrimSuffix(strings.ToLower(cmp.Or(global.EndpointType, entry.EndpointType, entry.Interface)), "url"),
		"tls-insecure":     global.TLSInsecure,
	})
	readPEM := func(key, path string) string {
		if path == "" {
			return ""
		}
		content, err := settings.ReadFile(path)
		if err != nil {
			section.Failf("%s: %w", key, err)
		}
		return values.Trim(string(content))
	}
	cfg.login = login{
		identity:     who,
		region:       cmp.Or(global.Region, entry.Region),
		endpointType: values.Get(section, "os-endpoint-type", values.OneOf("public", "internal", "admin"), "public"),
		insecure:     values.Get(section, "tls-insecure", values.Bool, false),
		ca:           cmp.Or(readPEM("ca-file", cmp.Or(global.CAFile, entry.CAFile)), global.CAContents),
		cert:         readPEM("cert-file", cmp.Or(global.CertFile, entry.CertFile)),
		key:          readPEM("key-file", cmp.Or(global.KeyFile, entry.KeyFile)),
	}
	if entry.Verify != nil && !*entry.Verify && !cfg.login.insecure {
		cfg.ignore("verify: false in clouds.yaml has no effect. Give the cloud's CA as cacert, or set tls-insecure=true under [Global].")
	}
	if who.AuthURL == "" {
		section.Failf("set auth-url under [Global], or use-clouds=true")
	}
	if section.Err() != nil {
		return section.Err()
	}
	_, tlsErr := cfg.login.tlsConfig()
	if _, err := new(who.authOptions()).ToTokenV3CreateMap(nil); err != nil {
		return errors.Join(tlsErr, fmt.Errorf("give a password, an application credential, a trust or a token: %w", err))
	}
	return tlsErr
}

func fillGaps(first, second identity) identity {
	filled, spare := reflect.ValueOf(&first).Elem(), reflect.ValueOf(second)
	for i := range filled.NumField() {
		filled.Field(i).SetString(cmp.Or(filled.Field(i).String(), spare.Field(i).String()))
	}
	return first
}

// readCloudsYAML does what gophercloud's clouds.Parse does, but through the settings: that one reads this process's own files and environment.
func readCloudsYAML(settings providers.Settings, env *values.Reader, global globalSection) (entry cloudEntry, err error) {
	folders := []string{".", filepath.Join(env.Text("HOME", "/"), ".config/openstack"), "/etc/openstack"}
	candidates := func(name string) (paths []string) {
		for _, folder := range folders {
			paths = append(paths, filepath.Join(folder, name))
		}
		return paths
	}
	paths := candidates("clouds.yaml")
	if path := cmp.Or(global.CloudsFile, env.Text("OS_CLIENT_CONFIG_FILE", "")); path != "" {
		paths, folders = []string{path}, append([]string{filepath.Dir(path)}, folders...)
	}
	clouds, err := readEntries(settings, paths)
	if err != nil {
		return entry, err
	}
	if len(clouds) == 0 {
		return entry, fmt.Errorf("found no cloud in %s: give --cloud-config, clouds-file or OS_CLIENT_CONFIG_FILE", strings.Join(paths, ", "))
	}
	names := slices.Sorted(maps.Keys(clouds))
	name := cmp.Or(global.Cloud, env.Text("OS_CLOUD", ""))
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	if !slices.Contains(names, name) {
		return entry, fmt.Errorf("cloud=%q: set it, or OS_CLOUD, to one of %v", name, names)
	}
	secure, secureErr := readEntries(settings, candidates("secure.yaml"))
	profiles, profilesErr := readEntries(settings, candidates("clouds-public.yaml"))
	err = errors.Join(secureErr, profilesErr, new(clouds[name]).Decode(&entry))
	// Decoding into one value lays each file over the one before.
	for _, layer := range []yaml.Node{profiles[cmp.Or(entry.Profile, entry.Cloud)], clouds[name], secure[name]} {
		if !layer.IsZero() && err == nil {
			err = layer.Decode(&entry)
		}
	}
	return entry, err
}

// readEntries reads the first of the files that exists.
func readEntries(settings providers.Settings, paths []string) (map[string]yaml.Node, error) {
	for _, path := range paths {
		content, err := settings.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var parsed struct {
			Clouds   map[string]yaml.Node `yaml:"clouds"`
			Profiles map[string]yaml.Node `yaml:"public-clouds"`
		}
		if err == nil {
			err = yaml.Unmarshal(content, &parsed)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if parsed.Profiles != nil {
			return parsed.Profiles, nil
		}
		return parsed.Clouds, nil
	}
	return nil, nil
}

// authOptions gives each field only where Keystone takes it: it refuses a name beside an ID.
func (id identity) authOptions() gophercloud.AuthOptions {
	opts := gophercloud.AuthOptions{IdentityEndpoint: id.AuthURL, AllowReauth: true, Scope: &gophercloud.AuthScope{}}
	domain := func(ownID, ownName string) (domainID, name string) {
		if ownID == "" && ownName == "" {
			ownID, ownName = id.DomainID, id.DomainName
		}
		if ownID != "" || ownName == "" {
			return cmp.Or(ownID, "default"), ""
		}
		return "", ownName
	}
	if opts.UserID = cmp.Or(id.TrusteeID, id.UserID); opts.UserID == "" && id.Username != "" {
		opts.Username = id.Username
		opts.DomainID, opts.DomainName = domain(id.UserDomainID, id.UserDomainName)
	}
	switch {
	case id.TrustID != "":
		opts.Scope.TrustID = id.TrustID
	case id.ProjectID != "":
		opts.Scope.ProjectID = id.ProjectID
	case id.ProjectName != "":
		opts.Scope.ProjectName = id.ProjectName
		opts.Scope.DomainID, opts.Scope.DomainName = domain(id.ProjectDomainID, id.ProjectDomainName)
	}
	switch {
	case id.CredentialSecret != "":
		opts.ApplicationCredentialID, opts.ApplicationCredentialName, opts.ApplicationCredentialSecret = id.CredentialID, id.CredentialName, id.CredentialSecret
	case id.Token != "":
		return gophercloud.AuthOptions{IdentityEndpoint: id.AuthURL, TokenID: id.Token, Scope: opts.Scope}
	default:
		opts.Password = cmp.Or(id.TrusteePassword, id.Password)
	}
	return opts
}

func (l login) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: l.insecure}
	if l.ca != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(l.ca)) {
			return nil, errors.New("ca-file holds no PEM certificate")
		}
	}
	if l.cert != "" || l.key != "" {
		pair, err := tls.X509KeyPair([]byte(l.cert), []byte(l.key))
		if err != nil {
			return nil, fmt.Errorf("cert-file and key-file: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
