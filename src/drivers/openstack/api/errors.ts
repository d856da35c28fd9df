import { redactOutput } from '../../../sdk/index.ts';
import type { HttpResponse } from '../../../transport/http.ts';
import { isThrottled } from '../../../transport/retry.ts';
import { HostError } from '../../../util/errors.ts';
import { isRecord } from '../../../util/json.ts';
import { tolerating } from '../../../util/tolerate.ts';

const LONGEST_MESSAGE = 600;

const REMEDIES: Readonly<Record<number, string>> = {
  401: 'Check the credentials, their domain, and that the user has a role in the project.',
  403: "Check the user's roles and the project's quotas.",
  413: "Free some of the project's quota, or have it raised.",
  429: 'Try again later, or lower --parallelism.',
};

/** Neutron, Nova, Cinder and Keystone each wrap a message under a key of their own. Glance sends text or HTML. */
function faultIn(body: Buffer): { message: string; type?: string } {
  const text = body.toString();
  let message = text;
  try {
    const reply: unknown = JSON.parse(text);
    const fault = [reply, ...(isRecord(reply) ? Object.values(reply) : [])]
      .filter(isRecord)
      .find((part) => part.message);
    if (fault && fault !== reply) return { message: redactOutput(String(fault.message)), type: fault.type?.toString() };
    if (fault) message = String(fault.message);
  } catch {
    // Not JSON.
  }
  return {
    // Mask first: a secret may hold angle brackets or line ends.
    message: redactOutput(message)
      .replace(/<head>.*<\/head>|<[^<>]*>/gs, ' ')
      .replace(/\s+/g, ' ')
      .trim(),
  };
}

/** A service answered with an error status. */
export class ApiError extends HostError {
  readonly status: number;
  /** Neutron's name for the fault, such as `SubnetInUse`. */
  readonly type: string | undefined;

  constructor(service: string, response: HttpResponse<Buffer>) {
    const { status, body } = response;
    const { message, type } = faultIn(body);
    const remedy = status >= 500 ? 'Apply again once the service is well.' : 'Correct the cause, then apply again.';
    super(
      `${service} answered ${status}: ${message.slice(0, LONGEST_MESSAGE) || 'no reason given'}`,
      status >= 500 && !isThrottled(response) ? 'unknown' : 'refused',
      type === 'OverQuota' ? REMEDIES[413] : (REMEDIES[status] ?? remedy),
    );
    this.status = status;
    this.type = type;
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is ApiError {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** Returns undefined if the call is refused with one of these statuses. */
export function unless<T>(statuses: readonly number[], call: Promise<T>): Promise<T | undefined> {
  return tolerating((error) => hasStatus(error, ...statuses), call);
}
