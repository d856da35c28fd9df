import * as z from 'zod';
import { duration, localPath } from '../../../sdk/index.ts';

const text = (description: string) => z.string().min(1).optional().describe(description);

export const settingsSchema = z.strictObject({
  cloud: text('An entry of clouds.yaml. Defaults to OS_CLOUD. The other settings override what it says.'),
  auth_url: text("Keystone's address. Like the settings below, it defaults to its OS_* variable."),
  region_name: text('The region, where the catalog has several.'),
  interface: z.enum(['public', 'internal', 'admin']).optional().describe('Which endpoints to use. Defaults to public.'),
  username: text('The name of the user.'),
  user_id: text('The id of the user, instead of a name.'),
  password: text('The password of the user.'),
  user_domain_name: text('The domain of the user. Defaults to the default domain.'),
  user_domain_id: text('That domain by id.'),
  project_name: text('The project to work in.'),
  project_id: text('That project by id.'),
  project_domain_name: text('The domain of the project. Defaults to the default domain.'),
  project_domain_id: text('That domain by id.'),
  application_credential_id: text('Logs in with an application credential, which brings its own project.'),
  application_credential_name: text('That credential by name, together with its user.'),
  application_credential_secret: text('The secret of that credential.'),
  token: text('Logs in with a Keystone token.'),
  cacert: localPath.optional().describe("A PEM file of the authorities to trust, instead of the system's."),
  cert: localPath.optional().describe('A PEM file with a client certificate.'),
  key: localPath.optional().describe('A PEM file with the key of that certificate.'),
  insecure: z.boolean().optional().describe('Skips the verification of TLS certificates.'),
  settle_time: duration
    .optional()
    .describe('How long an unanswered call may take to land, and a busy object to come free. Defaults to 30s.'),
});

export type Settings = z.output<typeof settingsSchema>;
