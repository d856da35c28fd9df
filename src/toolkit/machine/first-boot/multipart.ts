import { createHash } from 'node:crypto';

export interface TextPart {
  readonly content: string;
  readonly type?: string;
  readonly filename?: string;
  readonly merge_type?: string;
}

/** The first match wins, so `#include-once` must come before `#include`. */
const TYPE_BY_FIRST_LINE: readonly (readonly [RegExp, string])[] = [
  [/^#cloud-config-archive/i, 'text/cloud-config-archive'],
  [/^#cloud-config-jsonp/i, 'text/cloud-config-jsonp'],
  [/^#cloud-config/i, 'text/cloud-config'],
  [/^#cloud-boothook/i, 'text/cloud-boothook'],
  [/^#include-once/i, 'text/x-include-once-url'],
  [/^#include/i, 'text/x-include-url'],
  [/^#part-handler/i, 'text/part-handler'],
  [/^## *template: *jinja/i, 'text/jinja2'],
  [/^(#!|#ps1|rem cmd)/i, 'text/x-shellscript'],
  [/^(content-type|mime-version):/i, 'multipart/mixed'],
];

/** The MIME type that cloud-init would detect from the first line, if any. */
export function typeOfContent(text: string): string | undefined {
  const start = text.trimStart();
  return TYPE_BY_FIRST_LINE.find(([pattern]) => pattern.test(start))?.[1];
}

function entity({ content, type = typeOfContent(content), filename, merge_type }: TextPart, at: number): string {
  if (type === 'multipart/mixed') return content.trimStart();
  // Python's mail parser, which cloud-init uses, mangles anything but ASCII.
  const plain = /^[\t\n -~]*$/.test(content);
  const headers = [
    `Content-Type: ${type ?? 'text/plain'}; charset="utf-8"`,
    `Content-Transfer-Encoding: ${plain ? '7bit' : 'base64'}`,
    `Content-Disposition: attachment; filename="${filename ?? `part-${String(at + 1).padStart(3, '0')}`}"`,
    ...(merge_type ? [`Merge-Type: ${merge_type}`] : []),
  ];
  const body = plain ? content : Buffer.from(content).toString('base64').replace(/.{76}/g, '$&\n');
  return `${headers.join('\n')}\n\n${body}`;
}

/** The boundary is a digest of the parts, so it is reproducible and cannot occur in them. */
export function multipart(parts: readonly TextPart[]): string {
  const entities = parts.map(entity);
  const boundary = `vmctl-${createHash('sha256').update(entities.join()).digest('hex').slice(0, 32)}`;
  const body = entities.map((text) => `--${boundary}\n${text}\n`).join('');
  return `Content-Type: multipart/mixed; boundary="${boundary}"\nMIME-Version: 1.0\n\n${body}--${boundary}--\n`;
}
