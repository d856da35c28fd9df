import { capturedFrom, defineKind, hasUnknown, type Reference, UNKNOWN } from '../../../../sdk/index.ts';
import { reportingAt } from '../../../../toolkit/checks.ts';
import { imageRules } from '../../../../toolkit/images/fields.ts';
import { deriveImage, expandImage, IMAGE_FIELDS, prepareImageAs } from '../../../../toolkit/images/image.ts';
import type { LxdClient } from '../../api/client.ts';
import { claimWithin, plannedName, projectOf } from '../shared/scope.ts';
import { placeNeeds } from '../trash/label.ts';
import { checkCapture } from './capture.ts';
import { extras, findKept, observe, search } from './find.ts';
import { imageRelocation } from './relocation.ts';
import type { ImageNotes } from './schema.ts';
import { type Spec, schema } from './schema.ts';
import { isRemote, pullSource } from './source.ts';
import { FORMATS, metadataOf, uploadOf } from './upload.ts';
import { create, keep, letGo, releaseAlias, restore, rewriteMark, update } from './write.ts';

const ORIGINS = ['source', 'remote', 'from_machine'] as const;

export const image = defineKind<LxdClient, Spec, ImageNotes>({
  meta: {
    name: 'lxd.image',
    description: 'An image in a project. Resources with equal content share one, which goes with the last of them.',
    schema,
    attributes: { fingerprint: 'Its fingerprint.', bytes: 'Its size.' },
    rules: {
      name: 'none',
      remote: 'replace',
      from_machine: capturedFrom,
      type: 'replace',
      ...imageRules,
      metadata: 'transient',
      metadata_checksum: 'transient',
      metadata_image: { effect: 'replace', from: ['metadata', 'metadata_checksum'] },
      public: 'none',
      project: 'replace',
    },
    removal: 'none',
    preferCreateFirst: true,
  },

  plan: {
    expand(spec, tools) {
      const refuse = (field: string, message: string, remedy: string) =>
        tools.refuse({ path: [field], message, remedy });
      const origins = ORIGINS.filter((field) => spec[field] !== undefined);
      if (origins[1])
        refuse(origins[0] ?? '', `an image cannot have both ${origins[0]} and ${origins[1]}`, 'Give one of them.');
      const machine = tools.target(spec.from_machine);
      const project = machine?.spec.project as Reference | undefined;
      if (project && plannedName(project) !== plannedName(spec.project))
        refuse(
          'from_machine',
          `the server publishes an image only in the project of ${machine?.address}`,
          'Give both the same project.',
        );
      if (typeof spec.remote === 'string' && !isRemote(spec.remote))
        refuse('remote', 'remote must name a remote and an image', 'Write it like images:debian/12.');
      if (spec.metadata !== undefined && spec.source === undefined)
        refuse('metadata', 'metadata goes with a source', 'Remove it, or add source.');
      return { ...expandImage(spec), metadata_image: spec.metadata === undefined ? undefined : UNKNOWN };
    },

    derive(spec, pinned) {
      const [root, metadata] = [deriveImage(spec, pinned), deriveImage(metadataOf(spec), pinned && metadataOf(pinned))];
      if (!root || !metadata) return root;
      return async (signal) => ({ ...(await root(signal)), metadata_image: (await metadata(signal)).image });
    },

    fetchesInCreate: ({ remote }) => remote !== undefined,

    // A pull or a capture may fail, so it comes before the delete of the image that has the alias.
    claims({ name, project, remote, from_machine }) {
      const alias = claimWithin('image alias', 'name', project, name);
      return [alias && { ...alias, movable: (remote ?? from_machine) !== undefined }];
    },
  },

  read: {
    async prepare(context) {
      await prepareImageAs([...FORMATS])(context);
      await prepareImageAs(['tar'])({ ...context, spec: metadataOf(context.spec) });
    },
    preparedFrom: [...IMAGE_FIELDS, 'metadata', 'metadata_checksum'],

    observe,
    search,
    extras,

    async check(context) {
      const { spec, action, arrives } = context;
      if (arrives) return;
      const { remote } = spec;
      // One that exists needs none, so that a captured image can outlive its instance.
      if ((action === 'create' || action === 'replace') && ORIGINS.every((field) => spec[field] === undefined))
        context.refuse({
          path: [],
          message: 'a new image needs source, remote or from_machine',
          remedy: 'Give one of them. To take one that exists to another server, set lifecycle.keep_data.',
        });
      if (context.changed('from_machine')) await checkCapture(context);
      if (context.changed('remote') && typeof remote === 'string')
        await reportingAt(context, ['remote'], () => pullSource(context.client, remote));
    },
  },

  write: { create, update, rewriteMark, release: releaseAlias, delete: letGo },

  trash: {
    onlyIfNeeded: true,
    assess: async (host, { spec, attributes }) => ({
      needs: placeNeeds(projectOf(host, spec)),
      bytes: Number(attributes.bytes) || undefined,
    }),
    keep,
    restore,
    find: findKept,
  },

  relocation: imageRelocation,

  adoption: {
    adopt: async () => ({ notes: { unmarked: true } }),

    async verify(host, found, spec) {
      if (spec.source === undefined || hasUnknown([spec.source, spec.checksum, spec.metadata])) return undefined;
      const { fingerprint } = await uploadOf(spec as Spec, host.client, host);
      return fingerprint === found.attributes.fingerprint
        ? { is: 'proved' }
        : { is: 'different', why: `its source has the fingerprint ${fingerprint}` };
    },

    // An image's source cannot be read back, so none is declared. Instances refer to it by fingerprint.
    declare: async () => undefined,
  },
});
