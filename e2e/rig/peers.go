package rig

import (
	"context"
	"os"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

// peerRights has what HCCM's and OCCM's roles grant on the resources that Causeway uses.
var peerRights = map[string]map[string]string{
	"hcloud": {
		"nodes": "*", "nodes/status": "patch", "services": "list watch", "services/status": "patch update",
		"events": "create patch update", "leases": "create get list watch update",
	},
	"openstack": {
		"nodes": "*", "nodes/status": "patch", "services": "list patch update watch", "services/status": "patch",
		"events": "create patch update", "leases": "get create update",
	},
}

// StoreCredentials makes the Secret that the provider's peer expects, and returns the settings that are not in it.
func (c *Cluster) StoreCredentials(access providertest.Access) (env map[string]string) {
	secret := &v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "hcloud"}, StringData: map[string]string{}}
	env = map[string]string{}
	for name, value := range access.Env {
		if key := map[string]string{"HCLOUD_TOKEN": "token", "HCLOUD_NETWORK": "network"}[name]; key != "" {
			secret.StringData[key] = value
		} else {
			env[name] = value
		}
	}
	if access.ConfigFile != "" {
		content, err := os.ReadFile(access.ConfigFile)
		Must(c.t, err)
		secret.Name, secret.StringData["cloud.conf"] = "cloud-config", string(content)
	}
	_, err := c.Client.CoreV1().Secrets(metav1.NamespaceSystem).Create(context.Background(), secret, metav1.CreateOptions{})
	Must(c.t, err)
	return env
}

// DeployPeer stores a workload that is given its settings and rights the way HCCM or OCCM is.
// Nothing runs it, since there is no kubelet. It returns the name that it shares with its ServiceAccount and role.
func (c *Cluster) DeployPeer(access providertest.Access) string {
	ctx, meta := context.Background(), metav1.ObjectMeta{Name: access.Provider + "-controller-" + rand.String(5), Labels: map[string]string{"app": "peer"}}
	c.grant(meta, peerRights[access.Provider])
	container := v1.Container{Name: "controller", Image: "localhost/peer"}
	for name, value := range c.StoreCredentials(access) {
		container.Env = append(container.Env, v1.EnvVar{Name: name, Value: value})
	}
	pod := v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels}, Spec: v1.PodSpec{ServiceAccountName: meta.Name}}
	selector, apps := &metav1.LabelSelector{MatchLabels: meta.Labels}, c.Client.AppsV1()

	var err error
	if access.ConfigFile == "" {
		container.Args = []string{"--allow-untagged-cloud", "--cloud-provider=hcloud", "--allocate-node-cidrs=true", "--cluster-cidr=" + ClusterCIDR, "--leader-elect=false"}
		for name, key := range map[string]string{"HCLOUD_TOKEN": "token", "HCLOUD_NETWORK": "network", "ROBOT_USER": "robot-user"} {
			container.Env = append(container.Env, v1.EnvVar{Name: name, ValueFrom: &v1.EnvVarSource{SecretKeyRef: &v1.SecretKeySelector{
				LocalObjectReference: v1.LocalObjectReference{Name: "hcloud"}, Key: key, Optional: new(key == "robot-user"),
			}}})
		}
		pod.Spec.Containers = []v1.Container{container}
		_, err = apps.Deployments(metav1.NamespaceSystem).Create(ctx, &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Selector: selector, Template: pod}}, metav1.CreateOptions{})
	} else {
		container.Args = []string{
			"/bin/openstack-cloud-controller-manager", "--v=1", "--cloud-config=$(CLOUD_CONFIG)", "--cluster-name=$(CLUSTER_NAME)", "--cloud-provider=openstack",
			"--use-service-account-credentials=false", "--controllers=cloud-node,cloud-node-lifecycle,route,service", "--cluster-cidr", ClusterCIDR,
		}
		container.Env = append(container.Env, v1.EnvVar{Name: "CLOUD_CONFIG", Value: "/etc/config/cloud.conf"}, v1.EnvVar{Name: "CLUSTER_NAME", Value: access.ClusterName})
		container.VolumeMounts = []v1.VolumeMount{{Name: "config", MountPath: "/etc/config"}}
		pod.Spec.Volumes = []v1.Volume{{Name: "config", VolumeSource: v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "cloud-config"}}}}
		pod.Spec.Containers = []v1.Container{container}
		_, err = apps.DaemonSets(metav1.NamespaceSystem).Create(ctx, &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: pod}}, metav1.CreateOptions{})
	}
	Must(c.t, err)
	return meta.Name
}

func (c *Cluster) grant(meta metav1.ObjectMeta, rights map[string]string) {
	ctx, role := context.Background(), &rbacv1.ClusterRole{ObjectMeta: meta}
	for resource, verbs := range rights {
		role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{"", "coordination.k8s.io"}, Resources: []string{resource}, Verbs: strings.Fields(verbs)})
	}
	_, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).Create(ctx, &v1.ServiceAccount{ObjectMeta: meta}, metav1.CreateOptions{})
	Must(c.t, err)
	_, err = c.Client.RbacV1().ClusterRoles().Create(ctx, role, metav1.CreateOptions{})
	Must(c.t, err)
	_, err = c.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: meta.Name}},
	}, metav1.CreateOptions{})
	Must(c.t, err)
}
