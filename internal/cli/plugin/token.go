package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/jointoken"
)

// none fills an empty cell of a table.
const none = "<none>"

func tokenCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := group(&cobra.Command{Use: "token", Short: "Make, list and delete join tokens"})
	cmd.AddCommand(tokenCreateCommand(kube), tokenListCommand(kube), tokenDeleteCommand(kube))
	return cmd
}

type listedToken struct {
	ID    string `json:"id"`
	State string `json:"state"`
	Used  int    `json:"used"`
	jointoken.Spec
}

func tokenListCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the join tokens, without their secrets",
		Example: "  kubectl berth token list\n  kubectl berth token list -o json",
		Args:    cobra.NoArgs,
	}
	format := output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := connect(kube)
		if err != nil {
			return err
		}
		secrets, err := c.core.Secrets(clusterconfig.Namespace).List(cmd.Context(),
			metav1.ListOptions{FieldSelector: "type=" + string(jointoken.SecretType)})
		if err != nil {
			return fmt.Errorf("list the tokens: %w", err)
		}
		if len(secrets.Items) == 0 {
			if _, err := c.storedConfig(cmd.Context()); errors.Is(err, errNotInstalled) {
				return err
			}
			say(cmd, "There are no join tokens. Make one with `kubectl berth token create`.")
		}
		tokens := []listedToken{}
		for _, secret := range secrets.Items {
			record, err := jointoken.FromSecret(&secret)
			if err != nil {
				say(cmd, "warning: %v", err)
				continue
			}
			listed := listedToken{ID: record.ID, State: state(record), Used: record.Used(), Spec: record.Spec}
			listed.ExpiresAt = listed.ExpiresAt.UTC().Truncate(time.Second)
			tokens = append(tokens, listed)
		}
		slices.SortStableFunc(tokens, func(a, b listedToken) int { return a.ExpiresAt.Compare(b.ExpiresAt) })
		return output.Print(cmd.OutOrStdout(), *format, tokenList{tokens}, printTokens)
	}
	return cmd
}

func state(r jointoken.Record) string {
	switch {
	case r.UsedUp():
		return "UsedUp"
	case time.Now().After(r.Spec.ExpiresAt):
		return "Expired"
	}
	return "Valid"
}

type tokenList struct {
	Tokens []listedToken `json:"tokens"`
}

func printTokens(w io.Writer, list tokenList) {
	tokens := list.Tokens
	if len(tokens) == 0 {
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "ID\tSTATE\tUSED\tEXPIRES\tMACHINE\tKEY FILE\tSITE\tLABELS")
	for _, t := range tokens {
		limit := "unlimited"
		if t.Uses > 0 {
			limit = strconv.Itoa(t.Uses)
		}
		fmt.Fprintf(table, "%s\t%s\t%d/%s\t%s\t%s\t%t\t%s\t%s\n", t.ID, t.State, t.Used, limit, t.ExpiresAt.Format(time.RFC3339),
			cmp.Or(t.Machine, "<new>"), t.AllowKeyFile, cmp.Or(t.Site, none), labels.FormatLabels(t.Labels))
	}
	table.Flush()
}

func tokenDeleteCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete ID...",
		Short:   "Delete join tokens",
		Long:    "Delete join tokens, each given by its ID or in full. Hosts that have joined with them are not affected.",
		Example: "  kubectl berth token delete k7mq2xwa",
	}
	format := output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ids, err := tokenIDs(args)
		if err != nil {
			return err
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		// One that fails does not spare the rest: they may have leaked.
		var failures []error
		report := deletion{Deleted: []string{}}
		for _, id := range ids {
			switch err := c.core.Secrets(clusterconfig.Namespace).Delete(cmd.Context(), jointoken.SecretName(id), metav1.DeleteOptions{}); {
			case apierrors.IsNotFound(err):
				failures = append(failures, fmt.Errorf("there is no token %s; see `kubectl berth token list`", id))
			case err != nil:
				failures = append(failures, fmt.Errorf("delete token %s: %w", id, err))
			default:
				report.Deleted = append(report.Deleted, id)
			}
		}
		return errors.Join(append(failures, output.Print(cmd.OutOrStdout(), *format, report, func(w io.Writer, r deletion) {
			for _, id := range r.Deleted {
				fmt.Fprintf(w, "Deleted token %s.\n", id)
			}
		}))...)
	}
	return cmd
}

// tokenIDs names a bad argument by its place, since it could be a mistyped token with most of its secret.
func tokenIDs(args []string) ([]string, error) {
	if len(args) == 0 {
		return nil, errors.New("name at least one token; `kubectl berth token list` shows their IDs")
	}
	var ids []string
	for i, arg := range args {
		id := strings.ToLower(strings.TrimSpace(arg))
		if token, ok := enroll.ParseToken(id); ok {
			id = token.ID
		}
		if len(validation.IsDNS1123Label(id)) > 0 {
			return nil, fmt.Errorf("nothing was deleted: argument %d is neither a join token nor the ID of one", i+1)
		}
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids, nil
}
