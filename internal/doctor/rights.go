package doctor

import (
	"context"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"

	"github.com/causeway-ccm/causeway/internal/deployed"
)

// right is something that the controller does in Kubernetes.
type right struct {
	verbs string
	on    authorizationv1.ResourceAttributes
}

var (
	neededRights = []right{
		{"get list watch update patch delete", authorizationv1.ResourceAttributes{Resource: "nodes"}},
		{"patch", authorizationv1.ResourceAttributes{Resource: "nodes", Subresource: "status"}},
		{"list watch", authorizationv1.ResourceAttributes{Resource: "services"}},
		{"patch", authorizationv1.ResourceAttributes{Resource: "services", Subresource: "status"}},
		{"create patch", authorizationv1.ResourceAttributes{Resource: "events"}},
	}
	leaseRights = []right{
		{"create", authorizationv1.ResourceAttributes{Group: "coordination.k8s.io", Resource: "leases", Namespace: metav1.NamespaceSystem}},
		{"get update", authorizationv1.ResourceAttributes{Group: "coordination.k8s.io", Resource: "leases", Namespace: metav1.NamespaceSystem, Name: "cloud-controller-manager"}},
	}
)

func checkRights(ctx context.Context, c check, client kubernetes.Interface, controller *deployed.Controller) {
	if controller == nil {
		c.say(Warning, "", "Not checked, since the settings come from no deployed controller. Run without --cloud-provider once one is installed.")
		return
	}
	rights := neededRights
	if controller.LeaderElect {
		rights = append(rights, leaseRights...)
	}
	account := "ServiceAccount " + controller.Namespace + "/" + controller.ServiceAccount
	for _, right := range rights {
		var missing []string
		for verb := range strings.FieldsSeq(right.verbs) {
			right.on.Verb = verb
			// A review is only a question: the API server stores nothing.
			review, err := client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               serviceaccount.MakeUsername(controller.Namespace, controller.ServiceAccount),
				Groups:             append(serviceaccount.MakeGroupNames(controller.Namespace), user.AllAuthenticated),
				ResourceAttributes: &right.on,
			}}, metav1.CreateOptions{})
			if err != nil {
				c.say(Warning, account, "Not checked. Run as a user who may create SubjectAccessReviews: %v", err)
				return
			}
			if !review.Status.Allowed {
				missing = append(missing, verb)
			}
		}
		if len(missing) > 0 {
			c.say(Fault, account, "It may not %s %s. Add that to its role.", strings.Join(missing, ", "), strings.TrimSuffix(right.on.Resource+"/"+right.on.Subresource, "/"))
		}
	}
	c.passed("%s has the rights that the controller needs.", account)
}
