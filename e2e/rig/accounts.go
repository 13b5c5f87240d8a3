package rig

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
rules: [{level: Metadata, userGroups: ["system:serviceaccounts"]}]`

// KubeconfigOf returns the path of a kubeconfig with a token of a ServiceAccount in kube-system.
func (c *Cluster) KubeconfigOf(account string) string {
	token, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).CreateToken(context.Background(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	Must(c.t, err)
	config, err := clientcmd.Load(c.plane.env.KubeConfig)
	Must(c.t, err)
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{Token: token.Status.Token}
	content, err := clientcmd.Write(*config)
	Must(c.t, err)
	return c.save(content)
}

// RightsUsed returns what a ServiceAccount in kube-system has done, and what it was forbidden, as "verb resource".
func (c *Cluster) RightsUsed(account string) (allowed, forbidden sets.Set[string]) {
	log, err := os.ReadFile(filepath.Join(c.plane.auditDir, "log"))
	Must(c.t, err)
	allowed, forbidden = sets.New[string](), sets.New[string]()
	for line := range strings.Lines(string(log)) {
		var event auditv1.Event
		// The last line may be half written.
		if json.Unmarshal([]byte(line), &event) != nil || event.ObjectRef == nil || event.User.Username != serviceaccount.MakeUsername(metav1.NamespaceSystem, account) {
			continue
		}
		right := event.Verb + " " + strings.TrimSuffix(event.ObjectRef.Resource+"/"+event.ObjectRef.Subresource, "/")
		switch event.Annotations["authorization.k8s.io/decision"] {
		case "allow":
			allowed.Insert(right)
		case "forbid":
			forbidden.Insert(right)
		}
	}
	return allowed, forbidden
}
