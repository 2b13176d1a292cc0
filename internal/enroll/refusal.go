package enroll

// Refusal is the controller's "no". Its message is for the person at the host, and says what to do.
type Refusal struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
	// RetryAfterSeconds, if set, is when the controller expects to have room for this host.
	RetryAfterSeconds int `json:"retryAfterSeconds,omitempty"`
}

func (r *Refusal) Error() string { return r.Message }

// Reason is the stable, machine-readable cause of a Refusal.
type Reason string

// Reasons that only a person can remove.
const (
	ReasonBadRequest        Reason = "BadRequest"
	ReasonProofInvalid      Reason = "ProofInvalid"
	ReasonNotAdmitted       Reason = "NotAdmitted"
	ReasonTokenInvalid      Reason = "TokenInvalid"
	ReasonTokenExpired      Reason = "TokenExpired"
	ReasonTokenUsedUp       Reason = "TokenUsedUp"
	ReasonKeyMismatch       Reason = "KeyMismatch"
	ReasonKeyFileNotAllowed Reason = "KeyFileNotAllowed"
	ReasonNameTaken         Reason = "NameTaken"
	ReasonPolicyFailed      Reason = "PolicyFailed"
	ReasonKeyRevoked        Reason = "KeyRevoked"
	// ReasonAwaitingApproval is the one among them for which the host's own part is done.
	ReasonAwaitingApproval Reason = "AwaitingApproval"
)

// Reasons that pass by themselves.
const (
	ReasonChallengeExpired Reason = "ChallengeExpired"
	ReasonRateLimited      Reason = "RateLimited"
	ReasonUnavailable      Reason = "ControllerUnavailable"
)

// Passing reports whether the same request may succeed later with nobody's help.
func (r Reason) Passing() bool {
	return r == ReasonChallengeExpired || r == ReasonRateLimited || r == ReasonUnavailable
}
