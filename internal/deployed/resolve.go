package deployed

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

// reference names a Secret or a ConfigMap.
type reference struct {
	secret   bool
	name     string
	optional bool
}

// objects reads each Secret or ConfigMap once, and only when it is needed.
type objects struct {
	fetch func(reference) (map[string][]byte, error)

	mu   sync.Mutex
	data map[reference]map[string][]byte
}

func (o *objects) get(ref reference) (map[string][]byte, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if data, ok := o.data[ref]; ok {
		return data, nil
	}
	data, err := o.fetch(ref)
	if err != nil && (!ref.optional || !apierrors.IsNotFound(err)) {
		return nil, err
	}
	o.data[ref] = data
	return data, nil
}

func (c *Controller) resolve(ctx context.Context, client kubernetes.Interface) error {
	c.ServiceAccount, c.env = cmp.Or(c.pod.ServiceAccountName, "default"), map[string]string{}
	c.objects = &objects{data: map[reference]map[string][]byte{}, fetch: func(ref reference) (map[string][]byte, error) {
		if ref.secret {
			secret, err := client.CoreV1().Secrets(c.Namespace).Get(ctx, ref.name, metav1.GetOptions{})
			return secret.Data, err
		}
		configMap, err := client.CoreV1().ConfigMaps(c.Namespace).Get(ctx, ref.name, metav1.GetOptions{})
		data := map[string][]byte{}
		maps.Copy(data, configMap.BinaryData)
		for key, text := range configMap.Data {
			data[key] = []byte(text)
		}
		return data, err
	}}
	for _, source := range c.container.EnvFrom {
		var ref reference
		if from := source.SecretRef; from != nil {
			ref = reference{true, from.Name, ptr.Deref(from.Optional, false)}
		} else {
			ref = reference{false, source.ConfigMapRef.Name, ptr.Deref(source.ConfigMapRef.Optional, false)}
		}
		data, err := c.objects.get(ref)
		if err != nil {
			return err
		}
		for key, value := range data {
			c.env[source.Prefix+key] = string(value)
		}
	}
	for _, variable := range c.container.Env {
		if err := c.setVariable(variable); err != nil {
			return fmt.Errorf("%s: %w", variable.Name, err)
		}
	}
	return c.parseFlags()
}

func (c *Controller) setVariable(variable v1.EnvVar) error {
	var ref reference
	var key string
	switch from := variable.ValueFrom; {
	case from == nil:
		c.env[variable.Name] = c.expand(variable.Value)
		return nil
	case from.SecretKeyRef != nil:
		ref, key = reference{true, from.SecretKeyRef.Name, ptr.Deref(from.SecretKeyRef.Optional, false)}, from.SecretKeyRef.Key
	case from.ConfigMapKeyRef != nil:
		ref, key = reference{false, from.ConfigMapKeyRef.Name, ptr.Deref(from.ConfigMapKeyRef.Optional, false)}, from.ConfigMapKeyRef.Key
	default:
		return nil // A fact about the pod, which no provider reads.
	}
	data, err := c.objects.get(ref)
	if value, ok := data[key]; ok {
		c.env[variable.Name] = string(value)
	} else if err == nil && !ref.optional {
		return fmt.Errorf("%q has no key %q", ref.name, key)
	}
	return err
}

var variableReference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand is the kubelet's: $(NAME) is replaced if it is set, and $$ is a dollar sign.
func (c *Controller) expand(text string) string {
	return variableReference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, ok := c.env[match[2:len(match)-1]]; ok {
			return value
		}
		return match
	})
}

// Env returns the container's variables.
func (c *Controller) Env() map[string]string { return maps.Clone(c.env) }

// LookupEnv looks in the container's environment.
func (c *Controller) LookupEnv(key string) (string, bool) {
	value, ok := c.env[key]
	return value, ok
}

// projection is a Secret or ConfigMap in a volume.
type projection struct {
	reference
	items []v1.KeyToPath
}

func projections(volume v1.Volume) (all []projection) {
	if s := volume.Secret; s != nil {
		all = append(all, projection{reference{true, s.SecretName, ptr.Deref(s.Optional, false)}, s.Items})
	}
	if m := volume.ConfigMap; m != nil {
		all = append(all, projection{reference{false, m.Name, ptr.Deref(m.Optional, false)}, m.Items})
	}
	for _, source := range ptr.Deref(volume.Projected, v1.ProjectedVolumeSource{}).Sources {
		if s := source.Secret; s != nil {
			all = append(all, projection{reference{true, s.Name, ptr.Deref(s.Optional, false)}, s.Items})
		}
		if m := source.ConfigMap; m != nil {
			all = append(all, projection{reference{false, m.Name, ptr.Deref(m.Optional, false)}, m.Items})
		}
	}
	return all
}

// ReadFile reads a file that the container has from a Secret or a ConfigMap. It never
// falls back on this machine's files: a pod's spec must not choose which of those are sent where.
func (c *Controller) ReadFile(name string) ([]byte, error) {
	name = path.Join("/", name)
	mounts := slices.Clone(c.container.VolumeMounts)
	slices.SortFunc(mounts, func(a, b v1.VolumeMount) int { return len(b.MountPath) - len(a.MountPath) })
	for _, mount := range mounts {
		rest, under := strings.CutPrefix(name+"/", path.Clean(mount.MountPath)+"/")
		volume := slices.IndexFunc(c.pod.Volumes, func(volume v1.Volume) bool { return volume.Name == mount.Name })
		if !under || volume < 0 {
			continue
		}
		for _, source := range projections(c.pod.Volumes[volume]) {
			data, err := c.objects.get(source.reference)
			if content, ok := data[source.keyAt(path.Join(mount.SubPath, rest))]; ok || err != nil {
				return content, err
			}
		}
		break
	}
	return nil, fmt.Errorf("%s has %s from no Secret or ConfigMap (%w): give --cloud-provider and the provider's settings, as to ccm", c, name, fs.ErrNotExist)
}

func (p projection) keyAt(file string) string {
	if len(p.items) == 0 {
		return file
	}
	if i := slices.IndexFunc(p.items, func(item v1.KeyToPath) bool { return path.Clean(item.Path) == file }); i >= 0 {
		return p.items[i].Key
	}
	return ""
}
